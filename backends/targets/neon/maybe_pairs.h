/* The tiles, and in a file that has not included pairs.h, stand-ins for that which never run. */
#include "tiles.h"

#ifndef SW_HAS_PAIRS
#define SW_HAS_PAIRS 0
#define PAIR_ROWS 1
#define repays_pairs(rows) 0
#define repacked_bytes(runs, chunks) 0
#define prepare_block(b, runs, memory) ((void)(memory), 0)
#define add_run(sums, x, at, chunks, weight, rows) (void)0
#define four_channels(sums, row, v) (sums)[0]
#define sw_pair_tiles(b, count, out, kind, scheme) ((void)(b), (void)(count), (void)(out))
#endif

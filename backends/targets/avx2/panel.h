/* The tiles of the sets beyond AVX2, over the primitives of a set's header.
 *
 * Files have AVX2's layout on every x86 machine, so a panel of output channels is first copied into
 * scratch, as [run, step, vector]. In a step, each 32-bit lane multiplies
 *
 *   quads  four bytes by `vpdpbusd`, for int8 values under VNNI. The values must be unsigned, so
 *          they have an offset, whose share of each sum the copy works out
 *   pairs  two int16, otherwise
 *
 * A set's header defines `SW_SET`, the attribute that enables it, if the compiler knows the set.
 * No flag is needed, so an older compiler builds a kernel that declines every call. */
#include "conv.h"
#include "conv_output.h"
#include "tiles.h"

#ifdef SW_SET

#define VECTORS (PANEL / LANES)
#define BLOCKS (PANEL / WIDE_BLOCK)
/* Between output stages. A multiple of the tile's rows. */
#define PANEL_PIXELS 48

/* The type that the instructions add in. GCC keeps a second copy of sums that have another. */
typedef int32_t lane_sums __attribute__((vector_size(4 * LANES)));

/* What the tiles of one panel share. */
typedef struct {
  sw_vector bias[VECTORS];
  /* For each block, as the output stage takes them. */
  __m256i sums[BLOCKS][2 * PANEL_PIXELS + OUTPUT_SLACK + 1];
  /* How many of those a pixel takes. */
  int32_t pitches[BLOCKS];
  const char *band;
  const int32_t *runs;
  sw_vector *weights;
  int32_t run_count, steps, blocks, vectors;
} job;

#ifdef SW_HAS_QUADS
#define HAS_QUADS 1
#define DOT(quads, ...) ((quads) ? sw_dot_quads(__VA_ARGS__) : sw_dot_pairs(__VA_ARGS__))
#else
#define HAS_QUADS 0
#define DOT(quads, ...) ((void)(quads), sw_dot_pairs(__VA_ARGS__))
#endif

SW_PRIMITIVE void tile(job *j, const int32_t *pixels, int32_t first, int rows, int vectors,
                       int quads) {
  lane_sums sums[TILE_ROWS][VECTORS];
  const char *x[TILE_ROWS];
  const sw_vector *packed = j->weights;
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = j->band + pixels[first + r];
    UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = (lane_sums)j->bias[v];
  }
  /* One loop over all runs, since compilers copy the sums between the levels of two. */
  const int32_t *run = j->runs;
  const ptrdiff_t run_bytes = 4 * (ptrdiff_t)j->steps;
  const sw_vector *const last = packed + (ptrdiff_t)j->run_count * j->steps * vectors;
  ptrdiff_t offset = 0, end = 0;
  do {
    if (offset == end)
      offset = *run++, end = offset + run_bytes;
    UNROLLED for (int r = 0; r < rows; ++r) {
      int32_t values;
      memcpy(&values, x[r] + offset, sizeof values);
      UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
          (lane_sums)DOT(quads, (sw_vector)sums[r][v], sw_splat(values), packed[v]);
    }
    offset += 4, packed += vectors;
  } while (packed != last);
  /* Where a block has fewer channels than a vector, each row overwrites the excess of the last. */
  UNROLLED for (int r = 0; r < rows; ++r) UNROLLED for (int v = 0; v < vectors; ++v) {
    const int block = v * LANES / WIDE_BLOCK, half = v * LANES % WIDE_BLOCK / NARROW_BLOCK;
    sw_store(j->sums[block] + (first + r) * j->pitches[block] + half, (sw_vector)sums[r][v]);
  }
}

#define TILE(first, rows) tile(j, pixels, first, rows, vectors, quads)
SW_PRIMITIVE void tiles(job *j, const int32_t *pixels, int32_t count, int quads) {
#define TILES(width)                                                                               \
  if (width <= VECTORS && j->vectors == width) {                                                   \
    const int vectors = width <= VECTORS ? width : 1;                                              \
    SW_FOR_EACH_TILE(count, TILE);                                                                 \
  }
  TILES(1) TILES(2) TILES(3) TILES(4)
}
SW_STATIC_ASSERT(VECTORS <= 4);

/* Copies one vector of the panel's filters from `chunk` on. For quads, it returns each filter's sum
 * times `offset`. */
SW_PRIMITIVE sw_vector copy_filters(const job *j, const sw_conv_shape *s, const int8_t *chunk,
                                    sw_vector *to, int quads, uint8_t offset) {
  static const int8_t zeros[DEPTH * LANES] = {0};
  const ptrdiff_t chunk_bytes = DEPTH * s->block, pitch = j->vectors;
  sw_vector excess = sw_splat(0);
  for (int32_t run = 0; run < s->runs; ++run)
    for (int32_t left = s->chunks; left > 0; to += pitch) {
      const int32_t taken = quads && left > 1 ? 2 : 1;
      *to = quads ? sw_quads(chunk, taken == 2 ? chunk + chunk_bytes : zeros) : sw_pairs(chunk);
      if (quads)
        excess = DOT(1, excess, sw_splat((int32_t)(offset * 0x01010101u)), *to);
      left -= taken, chunk += taken * chunk_bytes;
    }
  return excess;
}

static int32_t steps_of(const sw_conv_shape *s, int quads) {
  return sw_ceil_div(s->chunks, quads ? 2 : 1);
}

static int64_t panel_bytes(const sw_conv_shape *s, int quads) {
  return 4LL * LANES * sw_ceil_div(sw_min(s->group_out, PANEL), LANES) * s->runs *
         steps_of(s, quads);
}

#else

#define SW_DECLINE_ALL(params)                                                                     \
  void SW_KERNEL(const params *p, int32_t begin, int32_t end, void *scratch) {                     \
    (void)p, (void)begin, (void)end, (void)scratch;                                                \
  }                                                                                                \
  sw_plan SW_PLAN(const params *p) { return (void)p, sw_decline(); }

#endif

/* Runs a panel of a dense layer over a band of its input, a block of pixels at a time.
 *
 * The including file defines `TAKES_INT16` first, and `finish_block` after. */
#ifndef SW_X86_BLOCKS_H
#define SW_X86_BLOCKS_H

#include "panels.h"

/* Between output stages, in tiles. */
#define BLOCK_TILES 8
/* Shuffled values should stay in the first-level cache too. */
#define SHUFFLED_BYTES 8192

/* The tables have offsets in bytes. */
typedef struct {
  sw_panels a;
  char *values, *shuffled;
  int32_t *pixels, *steps, *runs;
} sw_band;

static inline int64_t sw_shuffled_bytes(const sw_panels *a) {
  return a->most_pieces ? SHUFFLED_BYTES + (int64_t)MOST_TILE_ROWS * VECTOR_BYTES * a->most_pieces
                        : 0;
}

/* Makes results of the sums of `count` pixels, which follow the band's first `done`. The panel is
 * `later` after the one that `run_panels` was given. */
static void finish_block(const void *layer, const sw_panel *panel, int32_t later, sw_vector *sums,
                         int32_t done, int32_t count);

typedef void tiles_function(sw_tiling *t, int32_t count);

#define DENSE_TILES(form, vectors)                                                                 \
  static void tiles_##form##_##vectors(sw_tiling *shared, int32_t count) {                         \
    sw_tiling t = *shared;                                                                         \
    t.row_pitch = vectors == 3 ? 4 : vectors, t.vector_pitch = 1;                                  \
    if (vectors * (form == SPLIT ? 2 : 1) <= PANEL_VECTORS && (form != MASKED || !HAS_VNNI) &&     \
        (TAKES_INT16 || form == QUADS || form == MASKED))                                          \
      sw_tiles(&t, count, vectors, form, DENSE);                                                   \
    shared->ahead = t.ahead;                                                                       \
  }
DENSE_TILES(PAIRS, 1)
DENSE_TILES(PAIRS, 2)
DENSE_TILES(PAIRS, 3)
DENSE_TILES(PAIRS, 4)
DENSE_TILES(QUADS, 1)
DENSE_TILES(QUADS, 2)
DENSE_TILES(QUADS, 3)
DENSE_TILES(QUADS, 4)
DENSE_TILES(SPLIT, 1)
DENSE_TILES(SPLIT, 2)
DENSE_TILES(MASKED, 1)
DENSE_TILES(MASKED, 2)

static tiles_function *const TILES_OF[][4] = {
    [PAIRS] = {tiles_PAIRS_1, tiles_PAIRS_2, tiles_PAIRS_3, tiles_PAIRS_4},
    [SPLIT] = {tiles_SPLIT_1, tiles_SPLIT_2},
    [QUADS] = {tiles_QUADS_1, tiles_QUADS_2, tiles_QUADS_3, tiles_QUADS_4},
    [MASKED] = {tiles_MASKED_1, tiles_MASKED_2}};

/* Some pixels' values in the order of a matched panel. */
static __attribute__((noinline)) void shuffle(const sw_band *j, const sw_panel *panel,
                                              const int32_t *pixels, int32_t count) {
  const sw_piece *const pieces = (const sw_piece *)((const char *)panel + j->a.pieces_at);
  const int32_t *const runs = j->runs;
  const ptrdiff_t pitch = panel->piece_count;
  const int rows = SHUFFLED_ROWS;
  sw_vector *to = (sw_vector *)j->shuffled;
  for (int32_t first = 0; first < count; first += rows, to += rows * pitch) {
    const char *x[MOST_TILE_ROWS];
    UNROLLED for (int r = 0; r < rows; ++r) x[r] = j->values + pixels[sw_min(first + r, count - 1)];
    for (ptrdiff_t i = 0; i < pitch; ++i) {
      const sw_vector order = pieces[i].order, flips = pieces[i].flips;
      const ptrdiff_t offset = runs[pieces[i].run] + pieces[i].offset;
      UNROLLED for (int r = 0; r < rows; ++r) to[i * rows + r] =
          VEC(shuffle_epi8)(sw_load(x[r] + offset), order) ^ flips;
    }
  }
}

/* A panel over the `total` pixels of a band, with those that share its pieces, if they are among
 * the `left` that this thread has still to run. Returns how many it ran. */
static int32_t run_panels(const sw_band *j, const sw_panel *panel, int32_t left, int32_t total,
                          const void *layer) {
  const int is_matched = !HAS_VNNI && panel->piece_count;
  const sw_form form = is_matched ? QUADS : j->a.form;
  const int32_t rows = is_matched ? SHUFFLED_ROWS : sw_tile_rows(form, panel->vectors);
  const int32_t panels = is_matched ? sw_min(panel->sharers, left) : 1;
  int32_t block = BLOCK_TILES * rows, shuffled_rows[BLOCK_TILES * MOST_TILE_ROWS];
  sw_vector sums[BLOCK_TILES * (PANEL_VECTORS * 6) + OUTPUT_SLACK];
  sw_tiling t = {j->values, NULL, j->steps, panel->step_count, NULL, NULL, sums, 0, 0, 0, 0};
  uintptr_t ahead = (uintptr_t)sw_panel_after(&j->a, panel, panels < left ? panels : 0);
  if (panels < left)
    t.ahead_bytes = (uintptr_t)sw_min(
        64, sw_ceil_div(2 * panel->vectors * sw_step_vectors(form) * VECTOR_BYTES * rows, total));
  if (is_matched) {
    const int32_t pitch = panel->piece_count * VECTOR_BYTES;
    block = rows * sw_min(BLOCK_TILES, 1 + SHUFFLED_BYTES / pitch / rows);
    for (int32_t first = 0; first < block; first += rows)
      for (int32_t r = 0; r < rows; ++r)
        shuffled_rows[first + r] = first * pitch + r * VECTOR_BYTES;
    t.x = j->shuffled, t.steps = (const int32_t *)((const char *)panel + j->a.steps_at);
    /* The next panel's tables, which are about as long as this one's. */
    const char *const next = (const char *)ahead;
    for (size_t at = 0; at < panel->piece_count * sizeof(sw_piece); at += 64)
      __builtin_prefetch(next + j->a.pieces_at + at, 0, 2);
    for (int32_t at = 0; at < 4 * panel->step_count; at += 64)
      __builtin_prefetch(next + j->a.steps_at + at, 0, 2);
  }
  for (int32_t done = 0; done < total; done += block) {
    const int32_t count = sw_min(total - done, block);
    const uintptr_t next = ahead;
    if (is_matched)
      shuffle(j, panel, j->pixels + done, count);
    t.rows = is_matched ? shuffled_rows : j->pixels + done;
    for (int32_t k = panels - 1; k >= 0; --k) {
      const sw_panel *const own = sw_panel_after(&j->a, panel, k);
      t.bias = own->bias, t.weights = own->weights, t.ahead = next + (uintptr_t)(k * j->a.bytes);
      TILES_OF[form][own->vectors - 1](&t, count);
      finish_block(layer, own, k, sums, done, count);
    }
    ahead = t.ahead;
  }
  return panels;
}

#endif

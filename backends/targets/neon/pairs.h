/* Dense tiles of 16 channels of int8 weights, for the sets that are fastest on two chunks at a
 * time. As in tiles.h, a row is a pixel, or one plane of a split pixel.
 *
 * The set's products.h comes first. In its sums a vector holds two channels, and it defines:
 *   PAIR_ROWS         the rows of a tile
 *   REPACKS           whether it needs scratch for a block's weights, in whole pairs
 *   prepare_weights   readies a block's weights, or returns 0 to leave it to tiles.h
 *   first_sums        one vector of a tile's sums, from the biases of an even row and an odd one
 *   add_run           adds the chunks at one offset from each row, and returns the next weights
 *   four_channels     one vector of a row's sums, as tiles.h has them */
#ifndef SW_NEON_PAIRS_H
#define SW_NEON_PAIRS_H

#include "tiles.h"

#define SW_HAS_PAIRS 1
/* Fewer pixels in a band do not repay the repacking. */
#define LEAST_PAIRED_PIXELS 8
#define PAIRS_ALIGNMENT 16

SW_FOLDED int repays_pairs(int64_t pixels) { return !REPACKS || pixels >= LEAST_PAIRED_PIXELS; }

/* The scratch for one block's weights. */
SW_FOLDED int64_t repacked_bytes(int64_t runs, int32_t chunks) {
  return REPACKS ? runs * sw_ceil_div(chunks, 2) * 2 * DEPTH * WIDE_BLOCK + PAIRS_ALIGNMENT : 0;
}

SW_FOLDED int prepare_block(sw_block *b, ptrdiff_t runs, int8_t *memory) {
  return prepare_weights(b, runs, memory + (-(uintptr_t)memory & (PAIRS_ALIGNMENT - 1)));
}

SW_FOLDED void paired_tile(const sw_block *b, ptrdiff_t chunks, const int32_t *run,
                           const int32_t *end, ptrdiff_t pixel, int8_t *out, int pixels,
                           sw_tile_kind kind, sw_scheme scheme) {
  const int planes = sw_value_bytes(scheme);
  int32x4_t sums[TILE_SUMS], joined[TILE_SUMS];
  const int8_t *x[PAIR_ROWS], *weight = b->weight;
  UNROLLED for (int r = 0; r < pixels * planes; ++r) {
    x[r] = b->x + b->pixels[pixel + r / planes] + r % planes * b->plane;
  }
  UNROLLED for (int i = 0; i < TILE_SUMS; ++i) {
    const int32x4_t bias = b->bias.narrow[i % 8 / 2];
    sums[i] = first_sums(bias, planes == 1 ? bias : vdupq_n_s32(0), i);
  }
  /* A layer's table lists each chunk of a run that fills no vector. */
  const ptrdiff_t step = kind == SW_DENSE && chunks < 4 ? chunks : 1;
  do
    weight = add_run(sums, x, *run, chunks, weight, pixels * planes);
  while ((run += step) != end);
  UNROLLED for (int i = 0; i < 4 * pixels; ++i) {
    joined[i] = four_channels(sums, i / 4 * planes, i % 4);
    if (kind == SW_DENSE_WITH_PIXEL_BIAS)
      joined[i] = vaddq_s32(joined[i], vdupq_n_s32(b->pixel_bias[pixel + i / 4]));
    if (planes > 1)
      joined[i] = vmlaq_n_s32(joined[i], four_channels(sums, i / 4 * planes + 1, i % 4), 256);
  }
  sw_store_tile(b, joined, out + pixel * b->out_pitch, pixels, 4, scheme);
}

SW_FOLDED void sw_pair_tiles(const sw_block *b, int32_t count, int8_t *out, sw_tile_kind kind,
                             sw_scheme scheme) {
  const int pixels = PAIR_ROWS / sw_value_bytes(scheme);
  const ptrdiff_t chunks = b->chunks;
  const int32_t *const runs = b->runs, *const end = runs + b->run_count;
  ptrdiff_t pixel = 0;
  for (; pixel + pixels <= count; pixel += pixels)
    paired_tile(b, chunks, runs, end, pixel, out, pixels, kind, scheme);
  for (; pixels > 1 && pixel < count; ++pixel)
    paired_tile(b, chunks, runs, end, pixel, out, 1, kind, scheme);
}

#endif

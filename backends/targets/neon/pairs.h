/* Dense int8 tiles of 16 channels, for the sets that are fastest on two chunks at a time.
 *
 * The set's products.h comes first. In its sums a vector holds two channels, and it defines:
 *   PAIR_PIXELS       the pixels of a tile
 *   REPACKS           whether it needs scratch for a block's weights, in whole pairs
 *   prepare_weights   readies a block's weights, or returns 0 to leave it to tiles.h
 *   first_sums        the sums of a tile, from the bias
 *   add_pair          adds half of each pixel's 16 values, and returns the weights that follow
 *   add_chunk         the same for a run's odd chunk, whose four values are followed by zeros
 *   four_channels     one vector of a pixel's sums, as tiles.h has them */
#ifndef SW_NEON_PAIRS_H
#define SW_NEON_PAIRS_H

#include "band.h"
#include "tiles.h"

#define SW_HAS_PAIRS 1
/* Fewer pixels in a band do not repay the repacking. */
#define LEAST_PAIRED_PIXELS 8
#define PAIRS_ALIGNMENT 16

SW_FOLDED int has_pairs(const sw_band *band) {
  return band->s.block == WIDE_BLOCK && !band->s.depthwise && !band->gathers &&
         (!REPACKS || (int64_t)band->rows * band->s.w.out >= LEAST_PAIRED_PIXELS);
}

SW_FOLDED int64_t sw_pairs_bytes(const sw_band *band) {
  const int64_t pairs = (int64_t)band->s.runs * sw_ceil_div(band->s.chunks, 2);
  return REPACKS && has_pairs(band) ? pairs * 2 * DEPTH * WIDE_BLOCK + PAIRS_ALIGNMENT : 0;
}

SW_FOLDED int sw_prepare_pairs(sw_block *b, const sw_band *band, int8_t *memory) {
  return has_pairs(band) &&
         prepare_weights(b, band->s.runs, memory + (-(uintptr_t)memory & (PAIRS_ALIGNMENT - 1)));
}

SW_FOLDED const int8_t *paired_run(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                   ptrdiff_t chunks, const int8_t *weight, int pixels) {
  int8x16_t values[PAIR_PIXELS];
  const ptrdiff_t whole = at + 4 * (chunks & ~3);
  SW_NOT_UNROLLED for (; at != whole; at += 16) {
    UNROLLED for (int r = 0; r < pixels; ++r) { values[r] = vld1q_s8(x[r] + at); }
    weight = add_pair(sums, values, weight, pixels, 0);
    weight = add_pair(sums, values, weight, pixels, 1);
  }
  if (chunks & 2) {
    UNROLLED for (int r = 0; r < pixels; ++r) {
      values[r] = vcombine_s8(vld1_s8(x[r] + at), vdup_n_s8(0));
    }
    weight = add_pair(sums, values, weight, pixels, 0), at += 8;
  }
  if (chunks & 1) {
    UNROLLED for (int r = 0; r < pixels; ++r) { values[r] = sw_load_chunk(x[r] + at); }
    weight = add_chunk(sums, values, weight, pixels);
  }
  return weight;
}

SW_FOLDED void paired_tile(const sw_block *b, ptrdiff_t chunks, const int32_t *run,
                           const int32_t *end, ptrdiff_t pixel, int8_t *out, int pixels) {
  int32x4_t sums[TILE_SUMS], joined[TILE_SUMS];
  const int8_t *x[PAIR_PIXELS], *weight = b->weight;
  UNROLLED for (int r = 0; r < pixels; ++r) { x[r] = b->x + b->pixels[pixel + r]; }
  UNROLLED for (int i = 0; i < TILE_SUMS; ++i) {
    sums[i] = first_sums(b->bias.narrow[i % 8 / 2], i % 2);
  }
  /* The table lists each chunk of a run that fills no vector. */
  const ptrdiff_t step = chunks < 4 ? chunks : 1;
  do
    weight = paired_run(sums, x, *run, chunks, weight, pixels);
  while ((run += step) != end);
  UNROLLED for (int i = 0; i < 4 * pixels; ++i) { joined[i] = four_channels(sums, i / 4, i % 4); }
  sw_store_tile(b, joined, out + pixel * b->out_pitch, pixels, 4, INT8);
}

SW_SHARED void sw_pair_tiles(const sw_block *b, int32_t count, int8_t *out) {
  const ptrdiff_t chunks = b->chunks;
  const int32_t *const runs = b->runs, *const end = runs + b->run_count;
  ptrdiff_t pixel = 0;
  for (; pixel + PAIR_PIXELS <= count; pixel += PAIR_PIXELS)
    paired_tile(b, chunks, runs, end, pixel, out, PAIR_PIXELS);
  for (; pixel < count; ++pixel)
    paired_tile(b, chunks, runs, end, pixel, out, 1);
}

#endif

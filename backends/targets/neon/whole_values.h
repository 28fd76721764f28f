/* Dense tiles of one pixel over int16 weights, which split neither values nor weights into bytes.
 * That would not pay in a layer of one pixel, or without SDOT. */
#ifndef SW_NEON_WHOLE_VALUES_H
#define SW_NEON_WHOLE_VALUES_H

#include "block.h"

/* An int32 holds the sum of two products, unless all four factors are -32768. This looks at all the
 * input that `count` pixels of the block read. */
SW_FOLDED int sw_pairs_fit(const sw_block *b, int32_t count) {
  const ptrdiff_t bytes = b->pixels[count - 1] + b->runs[b->run_count - 1] + 8 * b->chunks;
  int16x8_t least = vdupq_n_s16(0);
  SW_NOT_UNROLLED for (ptrdiff_t at = 0; at < bytes; at += 16) {
    least = vminq_s16(least, vreinterpretq_s16_s8(sw_load_before(b->x + at, b->x + bytes)));
  }
  return vminvq_s16(least) > INT16_MIN;
}

/* One chunk or two. A vector of weights has a chunk of two channels, and each channel has a vector
 * of sums. */
SW_FOLDED const int8_t *add_wide_chunks(int64x2_t *sums, const int8_t *x, const int8_t *weight,
                                        int chunks) {
  const int16x8_t values =
      vreinterpretq_s16_s8(chunks > 1 ? vld1q_s8(x) : vcombine_s8(vld1_s8(x), vdup_n_s8(0)));
  int16x8_t swapped = vextq_s16(values, values, 4);
  /* Or Clang swaps each vector of weights in its place. */
  __asm__("" : "+w"(swapped));
  UNROLLED for (int v = 0; v < 4; ++v) {
    int16x8_t w = vreinterpretq_s16_s8(vld1q_s8(weight + 16 * v));
    int32x4_t low = vmull_s16(vget_low_s16(w), vget_low_s16(values));
    int32x4_t high = vmull_high_s16(w, swapped);
    if (chunks > 1) {
      w = vreinterpretq_s16_s8(vld1q_s8(weight + 64 + 16 * v));
      low = vmlal_s16(low, vget_low_s16(w), vget_low_s16(swapped));
      high = vmlal_high_s16(high, w, values);
    }
    sums[2 * v] = vpadalq_s32(sums[2 * v], low);
    sums[2 * v + 1] = vpadalq_s32(sums[2 * v + 1], high);
  }
  return weight + 64 * chunks;
}

SW_FOLDED void sw_whole_pixel(const sw_block *b, ptrdiff_t pixel, int8_t *out) {
  int64x2_t sums[NARROW_BLOCK];
  UNROLLED for (int c = 0; c < NARROW_BLOCK; ++c) { sums[c] = vdupq_n_s64(0); }
  const int8_t *weight = b->weight;
  const ptrdiff_t paired = b->is_paired ? b->chunks : 0;
  for (const int32_t *run = b->runs; run != b->runs + b->run_count; ++run) {
    const int8_t *x = b->x + b->pixels[pixel] + *run;
    const int8_t *const whole = x + 8 * (paired & ~3), *const end = x + 8 * b->chunks;
    SW_NOT_UNROLLED for (; x != whole; x += 32) {
      weight = add_wide_chunks(sums, x, weight, 2);
      weight = add_wide_chunks(sums, x + 16, weight, 2);
    }
    if (paired & 2)
      weight = add_wide_chunks(sums, x, weight, 2), x += 16;
    SW_NOT_UNROLLED for (; x != end; x += 8) { weight = add_wide_chunks(sums, x, weight, 1); }
  }
  UNROLLED for (int i = 0; i < 4; ++i) {
    sums[i] = vaddq_s64(vpaddq_s64(sums[2 * i], sums[2 * i + 1]), b->bias.wide[i]);
  }
  int32x4_t joined[2] = {sw_narrow_sums(b, sums[0], sums[1], 0),
                         sw_narrow_sums(b, sums[2], sums[3], 1)};
  sw_store_tile(b, joined, out + pixel * b->out_pitch, 1, 2, INT16);
}

#endif

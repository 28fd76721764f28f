/* What pairs.h needs, by SMULL, SMLAL and SADALP. A vector has two partial sums of each of two
 * channels, for one pixel. */
#ifndef SW_NEON_PLAIN_PRODUCTS_H
#define SW_NEON_PLAIN_PRODUCTS_H

#include "../block.h"

enum { PAIR_PIXELS = 2, REPACKS = 0 };

/* An int16 holds the sum of two products, unless all four factors are -128. */
SW_FOLDED int prepare_weights(sw_block *b, ptrdiff_t runs, int8_t *memory) {
  (void)memory;
  int8x16_t least = vdupq_n_s8(0);
  const int8_t *weight = b->weight, *const end = weight + 64 * runs * b->chunks;
  for (; weight != end; weight += 64) {
    least = vminq_s8(least, vminq_s8(vminq_s8(vld1q_s8(weight), vld1q_s8(weight + 16)),
                                     vminq_s8(vld1q_s8(weight + 32), vld1q_s8(weight + 48))));
  }
  return vminvq_s8(least) > INT8_MIN;
}

SW_FOLDED int32x4_t first_sums(int32x4_t bias, int half) {
  return half ? vzip2q_s32(bias, vdupq_n_s32(0)) : vzip1q_s32(bias, vdupq_n_s32(0));
}

#define REPEATED(values, lane)                                                                     \
  vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(values), lane))

SW_FOLDED const int8_t *add_chunks(int32x4_t *sums, const int8x16_t *values, const int8_t *weight,
                                   int pixels, int half, int chunks) {
  int8x16_t w[2][4];
  UNROLLED for (int i = 0; i < 4 * pixels; ++i) {
    const int v = i / pixels, r = i % pixels;
    UNROLLED for (int k = 0, count = i % (2 * pixels) ? 0 : chunks; k < count; ++k) {
      w[k][v] = vld1q_s8(weight + 64 * k + 16 * v);
      w[k][v + 1] = vld1q_s8(weight + 64 * k + 16 * v + 16);
    }
    int8x16_t x = half ? REPEATED(values[r], 2) : REPEATED(values[r], 0);
    int16x8_t low = vmull_s8(vget_low_s8(w[0][v]), vget_low_s8(x));
    int16x8_t high = vmull_high_s8(w[0][v], x);
    if (chunks > 1) {
      x = half ? REPEATED(values[r], 3) : REPEATED(values[r], 1);
      low = vmlal_s8(low, vget_low_s8(w[1][v]), vget_low_s8(x));
      high = vmlal_high_s8(high, w[1][v], x);
    }
    int32x4_t *sum = &sums[8 * r + 2 * v];
    sum[0] = vpadalq_s16(sum[0], low), sum[1] = vpadalq_s16(sum[1], high);
    /* Left to itself, Clang starts so many products at once that it spills the sums. */
    if (v % 2)
      __asm__ volatile("" : "+w"(sum[-2]), "+w"(sum[-1]), "+w"(sum[0]), "+w"(sum[1]));
  }
  return weight + 64 * chunks;
}

#define add_pair(sums, values, weight, pixels, half)                                               \
  add_chunks(sums, values, weight, pixels, half, 2)
#define add_chunk(sums, values, weight, pixels) add_chunks(sums, values, weight, pixels, 0, 1)

SW_FOLDED int32x4_t four_channels(const int32x4_t *sums, int pixel, int v) {
  return vpaddq_s32(sums[8 * pixel + 2 * v], sums[8 * pixel + 2 * v + 1]);
}

#endif

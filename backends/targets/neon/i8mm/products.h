/* What pairs.h needs, by SMMLA. A vector has the sums of two channels for two pixels. */
#ifndef SW_NEON_I8MM_PRODUCTS_H
#define SW_NEON_I8MM_PRODUCTS_H

#if !defined(__ARM_FEATURE_MATMUL_INT8) || !defined(__ARM_FEATURE_DOTPROD)
#error "These kernels need AArch64's i8mm: build with -march=armv8.2-a+dotprod+i8mm."
#endif

#include "../block.h"

enum { PAIR_PIXELS = 4, REPACKS = 1 };

/* Interleaves each two chunks, so that a vector holds eight weights of two channels. A run's odd
 * chunk is paired with itself, and its copy meets zeros. */
SW_FOLDED int prepare_weights(sw_block *b, ptrdiff_t runs, int8_t *memory) {
  const int8_t *from = b->weight;
  const ptrdiff_t chunks = b->chunks;
  b->weight = memory;
  for (; runs > 0; --runs) {
    SW_NOT_UNROLLED for (ptrdiff_t left = chunks; left > 0; left -= 2, memory += 128) {
      const int8_t *const second = left > 1 ? from + 64 : from;
      UNROLLED for (int v = 0; v < 4; ++v) {
        const int32x4x2_t words = {{vreinterpretq_s32_s8(vld1q_s8(from + 16 * v)),
                                    vreinterpretq_s32_s8(vld1q_s8(second + 16 * v))}};
        vst2q_s32((int32_t *)memory + 8 * v, words);
      }
      from = second + 64;
    }
  }
  return 1;
}

/* The lower or the upper halves of both. */
SW_FOLDED int32x4_t halves(int32x4_t a, int32x4_t b, int half) {
  const int64x2_t first = vreinterpretq_s64_s32(a), second = vreinterpretq_s64_s32(b);
  return vreinterpretq_s32_s64(half ? vzip2q_s64(first, second) : vzip1q_s64(first, second));
}

SW_FOLDED int32x4_t first_sums(int32x4_t bias, int half) { return halves(bias, bias, half); }

SW_FOLDED const int8_t *add_pair(int32x4_t *sums, const int8x16_t *values, const int8_t *weight,
                                 int pixels, int half) {
  UNROLLED for (int v = 0; v < 8; v += 4) {
    const int8x16x4_t filters = vld1q_s8_x4(weight);
    weight += 64;
    /* LD1 takes no offset, so this keeps one pointer that each load advances. */
    __asm__("" : "+r"(weight));
    UNROLLED for (int r = 0; r < pixels; r += 2) {
      const int8x16_t x = vreinterpretq_s8_s32(halves(
          vreinterpretq_s32_s8(values[r]), vreinterpretq_s32_s8(values[(r + 1) % pixels]), half));
      UNROLLED for (int i = 0; i < 4; ++i) {
        sums[4 * r + v + i] = vmmlaq_s32(sums[4 * r + v + i], x, filters.val[i]);
      }
    }
  }
  return weight;
}

#define add_chunk(sums, values, weight, pixels) add_pair(sums, values, weight, pixels, 0)

SW_FOLDED int32x4_t four_channels(const int32x4_t *sums, int pixel, int v) {
  return halves(sums[pixel / 2 * 8 + 2 * v], sums[pixel / 2 * 8 + 2 * v + 1], pixel % 2);
}

#endif

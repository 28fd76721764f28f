/* What pairs.h needs, by SMMLA. A vector has the sums of two channels for two rows. */
#ifndef SW_NEON_I8MM_PRODUCTS_H
#define SW_NEON_I8MM_PRODUCTS_H

#if !defined(__ARM_FEATURE_MATMUL_INT8) || !defined(__ARM_FEATURE_DOTPROD)
#error "These kernels need AArch64's i8mm: build with -march=armv8.2-a+dotprod+i8mm."
#endif

#include "../block.h"

enum { PAIR_ROWS = 4, REPACKS = 1 };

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

SW_FOLDED int32x4_t first_sums(int32x4_t even, int32x4_t odd, int i) {
  return halves(even, odd, i % 2);
}

/* Four chunks, two, or a run's last. */
SW_FOLDED const int8_t *add_chunks(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                   const int8_t *weight, int rows, int chunks) {
  int32x4_t values[PAIR_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) {
    values[r] = vreinterpretq_s32_s8(chunks == 4   ? vld1q_s8(x[r] + at)
                                     : chunks == 2 ? vcombine_s8(vld1_s8(x[r] + at), vdup_n_s8(0))
                                                   : sw_load_chunk(x[r] + at));
  }
  UNROLLED for (int k = 0; k < (chunks + 1) / 2 * 2; ++k) {
    const int8x16x4_t filters = vld1q_s8_x4(weight);
    weight += 64;
    /* LD1 takes no offset, so this keeps one pointer that each load advances. */
    __asm__("" : "+r"(weight));
    UNROLLED for (int r = 0; r < rows; r += 2) {
      const int8x16_t both = vreinterpretq_s8_s32(halves(values[r], values[(r + 1) % rows], k / 2));
      int32x4_t *const sum = sums + 4 * r + k % 2 * 4;
      UNROLLED for (int i = 0; i < 4; ++i) { sum[i] = vmmlaq_s32(sum[i], both, filters.val[i]); }
    }
  }
  return weight;
}

SW_FOLDED const int8_t *add_run(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                ptrdiff_t chunks, const int8_t *weight, int rows) {
  const ptrdiff_t whole = at + DEPTH * (chunks & ~3);
  SW_NOT_UNROLLED for (; at != whole; at += 4 * DEPTH) {
    weight = add_chunks(sums, x, at, weight, rows, 4);
  }
  if (!(chunks & 3))
    return weight;
  if (chunks & 2)
    weight = add_chunks(sums, x, at, weight, rows, 2), at += 2 * DEPTH;
  return chunks & 1 ? add_chunks(sums, x, at, weight, rows, 1) : weight;
}

SW_FOLDED int32x4_t four_channels(const int32x4_t *sums, int row, int v) {
  return halves(sums[row / 2 * 8 + 2 * v], sums[row / 2 * 8 + 2 * v + 1], row % 2);
}

#endif

/* What pairs.h needs, by SMULL, SMLAL and SADALP. A vector has two partial sums of each of two
 * channels, for one row. */
#ifndef SW_NEON_PLAIN_PRODUCTS_H
#define SW_NEON_PLAIN_PRODUCTS_H

#include "../block.h"

enum { PAIR_ROWS = 2, REPACKS = 0 };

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

SW_FOLDED int32x4_t first_sums(int32x4_t even, int32x4_t odd, int i) {
  const int32x4_t bias = i / 8 ? odd : even;
  return i % 2 ? vzip2q_s32(bias, vdupq_n_s32(0)) : vzip1q_s32(bias, vdupq_n_s32(0));
}

#define MULTIPLY(op, first, second, x)                                                             \
  op " %4.8h, " first ".8b, " x ".8b\n" op "2 %5.8h, " first ".16b, " x ".16b\n" op                \
     " %6.8h, " second ".8b, " x ".8b\n" op "2 %7.8h, " second ".16b, " x ".16b\n"
#define ACCUMULATE(products)                                                                       \
  __asm__ volatile(products "sadalp %0.4s, %4.8h\nsadalp %1.4s, %5.8h\n"                           \
                            "sadalp %2.4s, %6.8h\nsadalp %3.4s, %7.8h"                             \
                   : "+w"(a), "+w"(b), "+w"(c), "+w"(d), "=&w"(p), "=&w"(q), "=&w"(r), "=&w"(s)    \
                   : "w"(w[0]), "w"(w[1]), "w"(x.val[0]), "w"(w[2]), "w"(w[3]), "w"(x.val[1]))

/* Eight channels of a row. From intrinsics, compilers start so many products at once that they
 * spill the sums. */
SW_FOLDED void add_eight(int32x4_t *sums, const int8x16_t *w, int32x4x2_t x, int chunks) {
  int32x4_t a = sums[0], b = sums[1], c = sums[2], d = sums[3];
  int16x8_t p, q, r, s;
  if (chunks > 1)
    ACCUMULATE(MULTIPLY("smull", "%8", "%9", "%10") MULTIPLY("smlal", "%11", "%12", "%13"));
  else
    ACCUMULATE(MULTIPLY("smull", "%8", "%9", "%10"));
  sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

/* LD2R takes no offset, so this keeps a pointer for each row, which the load advances. */
SW_FOLDED const int8_t *advanced(const int8_t *pointer, ptrdiff_t bytes) {
  pointer += bytes;
  __asm__("" : "+r"(pointer));
  return pointer;
}

/* One chunk or two. The load repeats each across a vector. */
SW_FOLDED const int8_t *add_chunks(int32x4_t *sums, const int8_t **from, const int8_t *weight,
                                   int rows, int chunks) {
  int32x4x2_t x[PAIR_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) {
    if (chunks > 1)
      x[r] = vld2q_dup_s32((const int32_t *)from[r]);
    else
      x[r].val[0] = x[r].val[1] = vdupq_laneq_s32(vreinterpretq_s32_s8(sw_load_chunk(from[r])), 0);
    from[r] = advanced(from[r], DEPTH * chunks);
  }
  UNROLLED for (int half = 0; half < 2; ++half) {
    const int8_t *const first = weight + 32 * half, *const last = first + 64 * (chunks - 1);
    const int8x16_t w[4] = {vld1q_s8(first), vld1q_s8(first + 16), vld1q_s8(last),
                            vld1q_s8(last + 16)};
    UNROLLED for (int r = 0; r < rows; ++r) { add_eight(sums + 8 * r + 4 * half, w, x[r], chunks); }
  }
  return weight + 64 * chunks;
}

SW_FOLDED const int8_t *add_run(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                ptrdiff_t chunks, const int8_t *weight, int rows) {
  const int8_t *from[PAIR_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) { from[r] = advanced(x[r], at); }
  const int8_t *const whole = weight + 64 * (chunks & ~3);
  SW_NOT_UNROLLED while (weight != whole) {
    weight = add_chunks(sums, from, weight, rows, 2);
    weight = add_chunks(sums, from, weight, rows, 2);
  }
  if (!(chunks & 3))
    return weight;
  if (chunks & 2)
    weight = add_chunks(sums, from, weight, rows, 2);
  return chunks & 1 ? add_chunks(sums, from, weight, rows, 1) : weight;
}

SW_FOLDED int32x4_t four_channels(const int32x4_t *sums, int row, int v) {
  return vpaddq_s32(sums[8 * row + 2 * v], sums[8 * row + 2 * v + 1]);
}

#endif

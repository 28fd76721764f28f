/* The inner chunk of the AVX2 kernels that multiply int16 values by packed int8 weights. */
#ifndef SW_AVX2_TILES_H
#define SW_AVX2_TILES_H

#include "vectors.h"

#define TILE_ROWS 6

/* Calls `tile(first, rows)` over `count` rows, with a constant `rows` in each call. */
#define SW_FOR_EACH_TILE(count, tile)                                                              \
  do {                                                                                             \
    int32_t first_ = 0;                                                                            \
    for (; (count) - first_ >= TILE_ROWS; first_ += TILE_ROWS)                                     \
      tile(first_, TILE_ROWS);                                                                     \
    if ((count) - first_ >= 4)                                                                     \
      tile(first_, 4), first_ += 4;                                                                \
    if ((count) - first_ >= 2)                                                                     \
      tile(first_, 2), first_ += 2;                                                                \
    if ((count) - first_ >= 1)                                                                     \
      tile(first_, 1);                                                                             \
  } while (0)

/* For a loop that waits on weights which it reads for the first time. */
SW_INLINE void sw_prefetch(const void *weights) {
  __builtin_prefetch((const void *)((uintptr_t)weights + 1024));
}

/* In assembly so that the weights stay in memory: compilers load them all, and spill the sums. */
SW_INLINE __m256i sw_add_product(__m256i sums, __m256i x, const __m256i *weight) {
  __m256i product;
  __asm__("vpmaddwd %[w], %[x], %[p]" : [p] "=x"(product) : [x] "x"(x), [w] "m"(*weight));
  return _mm256_add_epi32(sums, product);
}

/* In assembly because 12 sums and 2 weights leave two registers, and compilers then spill. */
SW_INLINE void sw_accumulate(__m256i *sums, const char *x, const __m256i *weight, int vectors,
                             int depthwise) {
  __m256i value, product;
  if (depthwise) {
    UNROLLED for (int v = 0; v < vectors; ++v) __asm__(
        "vpmaddwd %[x], %[w], %[p]\n\tvpaddd %[p], %[s], %[s]" : [s] "+x"(sums[v]),
        [p] "=&x"(product) : [w] "x"(weight[v]), [x] "m"(*(const char (*)[32])(x + 32 * v)));
  } else if (vectors == 1) {
    __asm__("vpbroadcastd %[x], %[v]\n\tvpmaddwd %[v], %[w], %[v]\n\tvpaddd %[v], %[s], %[s]"
            : [s] "+x"(sums[0]), [v] "=&x"(value)
            : [w] "x"(weight[0]), [x] "m"(*(const char (*)[4])x));
  } else {
    __asm__(
        "vpbroadcastd %[x], %[v]\n\tvpmaddwd %[v], %[w0], %[p]\n\tvpmaddwd %[v], %[w1], %[v]\n\t"
        "vpaddd %[p], %[s0], %[s0]\n\tvpaddd %[v], %[s1], %[s1]"
        : [s0] "+x"(sums[0]), [s1] "+x"(sums[1]), [v] "=&x"(value), [p] "=&x"(product)
        : [w0] "x"(weight[0]), [w1] "x"(weight[1]), [x] "m"(*(const char (*)[4])x));
  }
}

#endif

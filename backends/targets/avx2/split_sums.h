/* Sums over int16 weights, each kept in the two int32 parts that sw_math.h describes. */
#ifndef SW_AVX2_SPLIT_SUMS_H
#define SW_AVX2_SPLIT_SUMS_H

#include "conv_output.h"

SW_INLINE void sw_accumulate_split(__m256i *parts, const char *x, __m256i weight, int depthwise) {
  __m256i pairs;
  if (depthwise)
    pairs = sw_load32(x);
  else
    __asm__("vpbroadcastd %[x], %[p]" : [p] "=x"(pairs) : [x] "m"(*(const char (*)[4])x));
  /* In assembly, or compilers spill the sums. */
  __asm__("vpmaddwd %[p], %[w], %[p]\n\tvpaddd %[p], %[s0], %[s0]\n\t"
          "vpsrad $16, %[p], %[p]\n\tvpaddd %[p], %[s1], %[s1]"
          : [s0] "+x"(parts[0]), [s1] "+x"(parts[1]), [p] "+x"(pairs)
          : [w] "x"(weight));
}

/* How eight channels' sums become int32, as in `sw_rescale_wide`: the even ones, then the odd.
 * AVX2 shifts only unsigned 64-bit values, so the bias has an offset that makes sums positive. */
typedef struct {
  __m256i bias[2], dropped[2], offset[2];
} sw_narrowing;

/* Also takes the dropped bits off the output's shifts. */
static inline void sw_narrowing_select(sw_narrowing *n, sw_output *o, int32_t first) {
  int64_t bias[2][4], dropped[2][4];
  for (int32_t i = 0; i < 8; ++i) {
    const int32_t c = first + sw_min(i, o->channels - 1);
    bias[i % 2][i / 2] = ((const int64_t *)o->p->bias.data)[c];
    dropped[i % 2][i / 2] = sw_max(((const int8_t *)o->p->shift.data)[c] - SW_SPARE_BITS, 0);
  }
  const __m256i offset = _mm256_set1_epi64x((int64_t)1 << 60);
  for (int v = 0; v < 2; ++v) {
    n->bias[v] = _mm256_add_epi64(sw_load32(bias[v]), offset);
    n->dropped[v] = sw_load32(dropped[v]);
    n->offset[v] = _mm256_srlv_epi64(offset, n->dropped[v]);
    o->shift[v] = _mm256_min_epi32(o->shift[v], _mm256_set1_epi32(SW_SPARE_BITS));
  }
}

SW_INLINE __m256i sw_narrow_split(const sw_narrowing *n, __m256i wrapped, __m256i upper) {
  const __m256i lower = _mm256_sub_epi32(wrapped, _mm256_slli_epi32(upper, 16));
  const __m256i lowers[2] = {_mm256_blend_epi32(lower, _mm256_setzero_si256(), 0xAA),
                             _mm256_srli_epi64(lower, 32)};
  const __m256i uppers[2] = {upper, _mm256_srli_epi64(upper, 32)};
  __m256i sums[2];
  for (int v = 0; v < 2; ++v) {
    const __m256i joined =
        _mm256_add_epi64(_mm256_mul_epi32(uppers[v], _mm256_set1_epi32(65536)), lowers[v]);
    sums[v] = _mm256_sub_epi64(
        _mm256_srlv_epi64(_mm256_add_epi64(joined, n->bias[v]), n->dropped[v]), n->offset[v]);
  }
  const __m256i low = _mm256_blend_epi32(sums[0], _mm256_slli_epi64(sums[1], 32), 0xAA);
  const __m256i high = _mm256_blend_epi32(_mm256_srli_epi64(sums[0], 32), sums[1], 0xAA);
  const __m256i bound = _mm256_xor_si256(_mm256_srai_epi32(high, 31), _mm256_set1_epi32(INT32_MAX));
  return _mm256_blendv_epi8(bound, low, _mm256_cmpeq_epi32(high, _mm256_srai_epi32(low, 31)));
}

#endif

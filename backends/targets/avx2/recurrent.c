#include "sw_recurrent.h"
#include "vectors.h"

/* Up to this many terms, no int32 lane overflows. */
#define MOST_HIDDEN 2048

sw_plan sw_recurrent_avx2_plan(const sw_recurrent_params *p) {
  const sw_layer_shape s = sw_layer_shape_of(&p->x, &p->state, &p->weight);
  return s.hidden > MOST_HIDDEN ? sw_decline() : sw_layer_plan(s, 16);
}

static inline int64_t dot(sw_values row, const int16_t *values, int32_t count) {
  const int8_t *weight = (const int8_t *)row.data;
  __m256i sums = _mm256_setzero_si256();
  int32_t i = 0;
  for (; count - i >= 16; i += 16)
    sums = _mm256_add_epi32(sums, _mm256_madd_epi16(sw_widen16(weight + i), sw_load32(values + i)));
  const __m256i four = _mm256_add_epi64(_mm256_cvtepi32_epi64(_mm256_castsi256_si128(sums)),
                                        _mm256_cvtepi32_epi64(_mm256_extracti128_si256(sums, 1)));
  const __m128i two =
      _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
  int64_t sum = _mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1);
  for (; i < count; ++i)
    sum += weight[i] * values[i];
  return sum;
}

void sw_recurrent_avx2(const sw_recurrent_params *p, int32_t begin, int32_t end, void *scratch) {
  sw_recurrent_run(p, begin, end, scratch, dot);
}

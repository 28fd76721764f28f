#include "rows.h"

static void row(const void *params, sw_row a, sw_row b, sw_values result, int32_t count) {
  int8_t *out = (int8_t *)result.data;
  const sw_add_params *p = params;
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const __m256i a_multiplier = _mm256_set1_epi32(p->a_multiplier),
                b_multiplier = _mm256_set1_epi32(p->b_multiplier);
  const __m256i shift = _mm256_set1_epi32(p->shift);
  const __m256i offset =
      _mm256_set1_epi32(((1 << p->shift) >> 1) - p->a_zero_point * p->a_multiplier -
                        p->b_zero_point * p->b_multiplier);
  int32_t i = 0;
#define SUM(at)                                                                                    \
  _mm256_srav_epi32(                                                                               \
      _mm256_add_epi32(                                                                            \
          _mm256_add_epi32(_mm256_mullo_epi32(sw_row_widen8(a, at), a_multiplier), offset),        \
          _mm256_mullo_epi32(sw_row_widen8(b, at), b_multiplier)),                                 \
      shift)
  SW_NARROW_LOOP(i, count, out, SUM, &bounds, 0);
  sw_add_row(p, a, b, result, i, count);
}

/* Two int16 values, the first in the low half. */
SW_INLINE __m256i pair(int32_t first, int32_t second) {
  return _mm256_set1_epi32((int32_t)((uint16_t)first | (uint32_t)second << 16));
}

static void wide_row(const void *params, sw_row a, sw_row b, sw_values result, int32_t count) {
  const sw_add_params *p = params;
  const __m256i upper = pair(p->a_multiplier >> 8, p->b_multiplier >> 8);
  const __m256i lower = pair(p->a_multiplier & 255, p->b_multiplier & 255);
  const __m256i half = _mm256_set1_epi32(1 << (p->shift - 1));
  const __m256i shift = _mm256_set1_epi32(p->shift - 8);
  const __m128i low = _mm_set1_epi16((int16_t)p->low), high = _mm_set1_epi16((int16_t)p->high);
  int32_t i = 0;
  for (; count - i >= 8; i += 8) {
    const __m256i both =
        _mm256_blend_epi16(sw_row_widen16(a, i), _mm256_slli_epi32(sw_row_widen16(b, i), 16), 0xAA);
    const __m256i rest = _mm256_add_epi32(_mm256_madd_epi16(both, lower), half);
    const __m256i steps = _mm256_srav_epi32(
        _mm256_add_epi32(_mm256_madd_epi16(both, upper), _mm256_srai_epi32(rest, 8)), shift);
    const __m128i values =
        _mm_packs_epi32(_mm256_castsi256_si128(steps), _mm256_extracti128_si256(steps, 1));
    sw_store16((int16_t *)result.data + i, _mm_min_epi16(_mm_max_epi16(values, low), high));
  }
  sw_add_row(p, a, b, result, i, count);
}

sw_plan sw_add_avx2_plan(const sw_add_params *p) {
  if (sw_is_wide(&p->a) && p->shift < SW_LEAST_SPLIT_SHIFT)
    return sw_decline();
  return sw_work(sw_elements(&p->out), sw_elements(&p->out) / 3);
}

void sw_add_avx2(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, sw_is_wide(&p->a) ? wide_row : row, p);
}

sw_order sw_add_avx2_order(const sw_add_params *p) {
  return (sw_order){sw_size_from_end(&p->out, 0), 1};
}

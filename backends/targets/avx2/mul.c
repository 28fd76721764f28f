#include "rows.h"

static void row(const void *params, sw_row a, sw_row b, sw_values result, int32_t count) {
  int8_t *out = (int8_t *)result.data;
  const sw_mul_params *p = params;
  const sw_factor factor = {p->multiplier, p->shift};
  const sw_factors factors = sw_same_factors(factor);
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const __m256i a_zero = _mm256_set1_epi32(p->a_zero_point),
                b_zero = _mm256_set1_epi32(p->b_zero_point);
  int32_t i = 0;
#define PRODUCT(at)                                                                                \
  sw_rescale_lanes(_mm256_mullo_epi32(_mm256_sub_epi32(sw_row_widen8(a, at), a_zero),              \
                                      _mm256_sub_epi32(sw_row_widen8(b, at), b_zero)),             \
                   &factors)
  SW_NARROW_LOOP(i, count, out, PRODUCT, &bounds, 1);
  sw_mul_row(p, a, b, result, i, count);
}

sw_plan sw_mul_avx2_plan(const sw_mul_params *p) {
  if (sw_is_wide(&p->a))
    return sw_decline();
  return sw_work(sw_elements(&p->out), sw_elements(&p->out) / 2);
}

void sw_mul_avx2(const sw_mul_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

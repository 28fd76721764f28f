/* Eight channels at a time. The last eight overlap the ones before, in place of a tail. */
#include "sw_pool.h"
#include "vectors.h"

sw_plan sw_avg_pool_avx2_plan(const sw_avg_pool_params *p) {
  if (sw_is_wide(&p->x))
    return sw_decline();
  const sw_pool pool = SW_POOL_OF(p);
  return sw_last_size(&p->x) < 8 ? sw_decline() : sw_pool_plan(&pool, 8);
}

void sw_avg_pool_avx2(const sw_avg_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_pool pool = SW_POOL_OF(p);
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const int32_t channels = sw_last_size(&p->x);
  int32_t count = 1;
  sw_factors factors = sw_same_factors(sw_divide_factor(p->multiplier, p->shift, count));
  (void)scratch;
  for (int32_t pixel = begin; pixel < end; ++pixel) {
    const sw_window window = sw_window_at(&pool, pixel);
    if (count != sw_window_count(&window, p->divisor)) {
      count = sw_window_count(&window, p->divisor);
      factors = sw_same_factors(sw_divide_factor(p->multiplier, p->shift, count));
    }
    for (int32_t next = 0; next < channels; next += 8) {
      const int32_t c = sw_min(next, channels - 8);
      __m256i sums = _mm256_set1_epi32(-window.inside * p->x_zero_point);
      SW_FOR_EACH_TAP(window, tap) {
        sums =
            _mm256_add_epi32(sums, sw_widen8((const int8_t *)p->x.data + window.first + tap + c));
      }
      sw_store_narrow((int8_t *)p->out.data + pixel * channels + c,
                      sw_rescale_lanes(sums, &factors), &bounds, 1);
    }
  }
}

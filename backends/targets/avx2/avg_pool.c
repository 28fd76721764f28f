/* Average pooling: see windows.h. */
#include "sums.h"

sw_plan SW_PLAN(const sw_avg_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_plan_windows(&pool, 16);
}

void SW_KERNEL(const sw_avg_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_pool pool = SW_POOL_OF(p);
  const int32_t channels = sw_last_size(&p->x);
  sw_summing s;
  s.bounds = sw_bounds_for(p->out_zero_point, p->low, p->high, p->x.element_bytes);
  (void)scratch;
  for (int32_t divisor = -1; begin < end;) {
    s.window = sw_window_at(&pool, begin);
    s.offset = -s.window.inside * p->x_zero_point;
    if (divisor != sw_window_count(&s.window, p->divisor)) {
      divisor = sw_window_count(&s.window, p->divisor);
      s.factors = sw_same_factors(sw_divide_factor(p->multiplier, p->shift, divisor));
    }
    const sw_values first = sw_values_at(&p->x, s.window.first);
    const int32_t count = sw_min(sw_like_windows(&pool, begin), end - begin);
    for (int32_t i = 0; i < count; ++i, ++begin)
      sw_sum_window(&s, (sw_values){first.data + i * sw_window_step(&pool), first.bytes},
                    sw_values_at(&p->out, begin * channels).data, channels);
  }
}

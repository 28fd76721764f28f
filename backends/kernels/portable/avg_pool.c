#include "sw_pool.h"

const char *sw_avg_pool_check(const sw_avg_pool_params *p, sw_ints *shape) {
  const sw_pool pool = SW_POOL_OF(p);
  SW_PASS_ON(sw_check_factor(p->multiplier, p->shift));
  SW_PASS_ON(sw_check_output(&p->x, p->x_zero_point, &p->out, p->out_zero_point, p->low, p->high));
  SW_PASS_ON(sw_pool_shape(&pool, shape));
  const int32_t rank = p->kernel.count, last = shape->count - 1;
  return sw_check_terms(&p->x, p->output_size.count ? sw_product(&p->x.shape, last - rank, last)
                                                    : sw_product(&p->kernel, 0, rank));
}

sw_plan sw_avg_pool_portable_plan(const sw_avg_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_pool_plan(&pool, 1);
}

void sw_avg_pool_portable(const sw_avg_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_pool pool = SW_POOL_OF(p);
  const int32_t channels = sw_last_size(&p->x);
  (void)scratch;
  for (int32_t pixel = begin; pixel < end; ++pixel) {
    const sw_window window = sw_window_at(&pool, pixel);
    const sw_values x = sw_values_at(&p->x, window.first),
                    out = sw_values_at(&p->out, pixel * channels);
    const sw_factor factor =
        sw_divide_factor(p->multiplier, p->shift, sw_window_count(&window, p->divisor));
    for (int32_t c = 0; c < channels; ++c) {
      int32_t sum = -window.inside * p->x_zero_point;
      SW_FOR_EACH_TAP(window, tap) { sum += sw_get(x, tap + c); }
      sw_put(out, c,
             sw_saturate(sw_rescale(sum, factor.multiplier, factor.shift), p->out_zero_point,
                         p->low, p->high));
    }
  }
}

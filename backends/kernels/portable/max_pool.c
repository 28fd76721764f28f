#include "sw_pool.h"

const char *sw_max_pool_check(const sw_max_pool_params *p, sw_ints *shape) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_pool_shape(&pool, shape);
}

sw_plan sw_max_pool_portable_plan(const sw_max_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_pool_plan(&pool, 1);
}

void sw_max_pool_portable(const sw_max_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_pool pool = SW_POOL_OF(p);
  const int32_t channels = sw_last_size(&p->x);
  (void)scratch;
  for (int32_t pixel = begin; pixel < end; ++pixel) {
    const sw_window window = sw_window_at(&pool, pixel);
    const sw_values x = sw_values_at(&p->x, window.first),
                    out = sw_values_at(&p->out, pixel * channels);
    for (int32_t c = 0; c < channels; ++c)
      sw_put(out, c, sw_is_wide(&p->x) ? INT16_MIN : INT8_MIN);
    SW_FOR_EACH_TAP(window, tap) {
      for (int32_t c = 0; c < channels; ++c)
        sw_put(out, c, sw_max(sw_get(out, c), sw_get(x, tap + c)));
    }
  }
}

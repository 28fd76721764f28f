/* Average pooling: see windows.h. */
#include "windows.h"

sw_plan sw_avg_pool_neon_plan(const sw_avg_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_pool_plan(&pool, 4 / p->x.element_bytes);
}

SW_FOLDED int8x16_t int8_average(const sw_avg_pool_params *p, const sw_window *window,
                                 const int8_t *x, const int8_t *end, const sw_factors *factors,
                                 const sw_bounds *bounds, int is_inside) {
  const int32x4_t offset = vdupq_n_s32(-window->inside * p->x_zero_point);
  int32x4_t sums[4] = {offset, offset, offset, offset};
  for (int32_t d = 0; d < window->taps[0]; ++d)
    for (int32_t h = 0; h < window->taps[1]; ++h)
      sw_sum_columns(sums, x + d * window->pitch[0] + h * window->pitch[1], window->taps[2],
                     window->pitch[2], end, is_inside);
  return sw_finish(sums, factors, bounds);
}

SW_FOLDED int8x16_t int16_average(const sw_window *window, const int8_t *x, const int8_t *end,
                                  const sw_factors *factors, int16x8_t least, int16x8_t most,
                                  int is_inside) {
  int32x4_t low = vdupq_n_s32(0), high = low;
  SW_FOR_EACH_TAP(*window, tap) {
    const int16x8_t values =
        vreinterpretq_s16_s8(is_inside ? vld1q_s8(x + 2 * tap) : sw_load_before(x + 2 * tap, end));
    low = vaddw_s16(low, vget_low_s16(values)), high = vaddw_high_s16(high, values);
  }
  const int16x8_t steps = vqmovn_high_s32(vqmovn_s32(sw_shrink(sw_grow(low, factors), factors)),
                                          sw_shrink(sw_grow(high, factors), factors));
  return vreinterpretq_s8_s16(vminq_s16(vmaxq_s16(steps, least), most));
}

SW_FOLDED void pool_pixels(const sw_avg_pool_params *p, int32_t pixel, int32_t end, int bytes) {
  const sw_pool pool = SW_POOL_OF(p);
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const int16x8_t low = vdupq_n_s16((int16_t)p->low), high = vdupq_n_s16((int16_t)p->high);
  const int32_t size = sw_last_size(&p->x) * bytes;
  const ptrdiff_t step = sw_window_step(&pool);
  const int8_t *const x_end = sw_end_of(&p->x);
  int8_t *out = (int8_t *)p->out.data + pixel * size;
  int32_t divisor = 1;
  sw_factors factors = sw_same_factors((sw_factor){p->multiplier, p->shift});
  while (pixel < end) {
    sw_window window = sw_window_at(&pool, pixel);
    const int32_t count = sw_min(sw_like_windows(&pool, pixel), end - pixel);
    const int8_t *x = (const int8_t *)p->x.data + window.first * bytes;
    if (divisor != sw_window_count(&window, p->divisor)) {
      divisor = sw_window_count(&window, p->divisor);
      factors = sw_same_factors(sw_divide_factor(p->multiplier, p->shift, divisor));
    }
    const ptrdiff_t reach = sw_window_span(&window, bytes) + 16;
    /* Whole rows are one long row. */
    if (window.pitch[1] == (ptrdiff_t)window.taps[2] * window.pitch[2])
      window.taps[2] *= window.taps[1], window.taps[1] = 1;
    /* With a stride of 1, a run is like one pixel of many channels. */
    const int32_t joined = step == size ? count : 1, length = joined * size;
    for (int32_t i = 0; i < count; i += joined, out += length)
      for (int32_t c = 0; c < length; c += 16) {
        const int8_t *first = x + i * step + c;
#define AVERAGE(is_inside)                                                                         \
  (bytes == 1 ? int8_average(p, &window, first, x_end, &factors, &bounds, is_inside)               \
              : int16_average(&window, first, x_end, &factors, low, high, is_inside))
        sw_store_first(out + c, x_end - first >= reach ? AVERAGE(1) : AVERAGE(0), length - c);
      }
    pixel += count;
  }
}

void sw_avg_pool_neon(const sw_avg_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  if (sw_is_wide(&p->x))
    pool_pixels(p, begin, end, 2);
  else
    pool_pixels(p, begin, end, 1);
}

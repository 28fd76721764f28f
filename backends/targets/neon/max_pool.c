/* Max pooling: see windows.h. */
#include "windows.h"

sw_plan sw_max_pool_neon_plan(const sw_max_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_pool_plan(&pool, 8 / p->x.element_bytes);
}

SW_FOLDED int8x16_t greater(int8x16_t a, int8x16_t b, int bytes) {
  return bytes == 1
             ? vmaxq_s8(a, b)
             : vreinterpretq_s8_s16(vmaxq_s16(vreinterpretq_s16_s8(a), vreinterpretq_s16_s8(b)));
}

/* Some windows that are `step` bytes apart. With `end`, loads stay before it. */
SW_FOLDED void maxima(const sw_window *window, const int8_t *x, ptrdiff_t step, const int8_t *end,
                      int8_t *out, int32_t size, int pixels, int bytes) {
  for (int32_t c = 0; c < size; c += 16) {
    int8x16_t best[4];
    UNROLLED for (int i = 0; i < pixels; ++i) {
      best[i] = bytes == 1 ? vdupq_n_s8(INT8_MIN) : vreinterpretq_s8_s16(vdupq_n_s16(INT16_MIN));
    }
    SW_FOR_EACH_TAP(*window, tap) {
      UNROLLED for (int i = 0; i < pixels; ++i) {
        const int8_t *from = x + i * step + c + tap * bytes;
        best[i] = greater(best[i], end ? sw_load_before(from, end) : vld1q_s8(from), bytes);
      }
    }
    UNROLLED for (int i = 0; i < pixels; ++i) {
      sw_store_first(out + i * size + c, best[i], size - c);
    }
  }
}

SW_FOLDED void pool_pixels(const sw_max_pool_params *p, int32_t pixel, int32_t end, int bytes) {
  const sw_pool pool = SW_POOL_OF(p);
  const int32_t size = sw_last_size(&p->x) * bytes;
  const ptrdiff_t step = sw_window_step(&pool);
  const int8_t *const x_end = sw_end_of(&p->x);
  int8_t *out = (int8_t *)p->out.data + pixel * size;
  while (pixel < end) {
    const sw_window window = sw_window_at(&pool, pixel);
    const int32_t count = sw_min(sw_like_windows(&pool, pixel), end - pixel);
    const int8_t *x = (const int8_t *)p->x.data + window.first * bytes;
    const ptrdiff_t reach = sw_window_span(&window, bytes) + size + (-size & 15);
    int32_t i = 0;
    /* With a stride of 1, a run is like one pixel of many channels, so few of them fill vectors. */
    if (step == size && size < 16 && count > 1) {
      maxima(&window, x, 0, x_end, out, count * size, 1, bytes);
      i = count, out += count * size;
    }
    for (; i + 4 <= count && (i + 3) * step + reach <= x_end - x; i += 4, out += 4 * size)
      maxima(&window, x + i * step, step, NULL, out, size, 4, bytes);
    for (; i < count; ++i, out += size) {
      /* Four vectors of one pixel's channels are like four pixels. */
      int32_t c = 0;
      for (; c <= size - 64; c += 64)
        maxima(&window, x + i * step + c, 16, NULL, out + c, 16, 4, bytes);
      if (i * step + reach <= x_end - x)
        maxima(&window, x + i * step + c, 0, NULL, out + c, size - c, 1, bytes);
      else
        maxima(&window, x + i * step + c, 0, x_end, out + c, size - c, 1, bytes);
    }
    pixel += count;
  }
}

void sw_max_pool_neon(const sw_max_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  if (sw_is_wide(&p->x))
    pool_pixels(p, begin, end, 2);
  else
    pool_pixels(p, begin, end, 1);
}

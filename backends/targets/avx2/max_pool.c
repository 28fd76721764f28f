/* Max pooling: see windows.h. Like windows go four at a time, and share their loops. */
#include "windows.h"

enum { TOGETHER = 4 };

sw_plan SW_PLAN(const sw_max_pool_params *p) {
  const sw_pool pool = SW_POOL_OF(p);
  return sw_plan_windows(&pool, 1);
}

/* Of `count` windows, which are `step` bytes apart. */
typedef struct {
  sw_window window;
  const char *x;
  char *out;
  ptrdiff_t step;
  int32_t count, pixel_bytes;
} run;

SW_INLINE void pool_parts(const run r, int together, int part, int bytes) {
  for (int32_t next_pixel = 0; next_pixel < r.count; next_pixel += together)
    for (int32_t next = 0; next < r.pixel_bytes; next += part) {
      const ptrdiff_t pixel = sw_min(next_pixel, r.count - together);
      const ptrdiff_t at = sw_min(next, r.pixel_bytes - part);
      const char *const x = r.x + pixel * r.step + at;
      sw_vector best[TOGETHER];
      UNROLLED for (int i = 0; i < together; ++i) best[i] =
          bytes == 1 ? VEC(set1_epi8)(INT8_MIN) : VEC(set1_epi16)(INT16_MIN);
      SW_FOR_EACH_TAP(r.window, tap) {
        UNROLLED for (int i = 0; i < together; ++i) {
          const sw_vector values = sw_load_first(x + tap * bytes + i * r.step, part);
          best[i] = bytes == 1 ? VEC(max_epi8)(best[i], values) : VEC(max_epi16)(best[i], values);
        }
      }
      UNROLLED for (int i = 0; i < together; ++i)
          sw_store_first(r.out + (pixel + i) * r.pixel_bytes + at, best[i], part);
    }
}

void SW_KERNEL(const sw_max_pool_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_pool pool = SW_POOL_OF(p);
  const int32_t bytes = p->x.element_bytes;
  run r = {.step = sw_window_step(&pool), .pixel_bytes = sw_last_size(&p->x) * bytes};
  (void)scratch;
  for (; begin < end; begin += r.count) {
    r.window = sw_window_at(&pool, begin);
    r.count = sw_min(sw_like_windows(&pool, begin), end - begin);
    r.x = sw_values_at(&p->x, r.window.first).data;
    r.out = (char *)p->out.data + begin * r.pixel_bytes;
    if (r.count >= TOGETHER)
      SW_BY_PART(r.pixel_bytes, bytes, pool_parts, r, TOGETHER);
    else
      SW_BY_PART(r.pixel_bytes, bytes, pool_parts, r, 1);
  }
}

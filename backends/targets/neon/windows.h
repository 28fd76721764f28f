/* What both kinds of pooling share. They take 16 bytes of channels at a time. Lanes past the last
 * channel see the next pixel, and are not stored. */
#ifndef SW_NEON_WINDOWS_H
#define SW_NEON_WINDOWS_H

#include "sw_pool.h"
#include "vectors.h"

/* How many pixels, from this one on, have windows that differ only in where they start. */
static inline int32_t sw_like_windows(const sw_pool *pool, int32_t pixel) {
  const int32_t last = pool->kernel->count - 1, out = sw_size_from_end(pool->out, 1);
  if (pool->output_size->count || out == 1)
    return 1;
  const int32_t stride = pool->stride->at[last], index = pixel % out;
  const int32_t start = index * stride - pool->padding->at[last];
  const int64_t room = (int64_t)sw_size_from_end(pool->x, 1) - start - 1 -
                       (int64_t)(pool->kernel->at[last] - 1) * pool->dilation->at[last];
  return start < 0 || room < 0 ? 1 : sw_min((int32_t)room / stride + 1, out - index);
}

/* The bytes from one of those windows to the next. */
static inline ptrdiff_t sw_window_step(const sw_pool *pool) {
  return (ptrdiff_t)pool->stride->at[pool->kernel->count - 1] * sw_last_size(pool->x) *
         pool->x->element_bytes;
}

/* The bytes from a window's first pixel to its last. */
static inline ptrdiff_t sw_window_span(const sw_window *window, int bytes) {
  ptrdiff_t span = 0;
  for (int axis = 0; axis < 3; ++axis)
    span += (window->taps[axis] - 1) * window->pitch[axis];
  return span * bytes;
}

#endif

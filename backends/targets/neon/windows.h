/* What both kinds of pooling share. They take 16 bytes of channels at a time. Lanes past the last
 * channel see the next pixel, and are not stored. */
#ifndef SW_NEON_WINDOWS_H
#define SW_NEON_WINDOWS_H

#include "sw_pool.h"
#include "vectors.h"

/* The bytes from a window's first pixel to its last. */
static inline ptrdiff_t sw_window_span(const sw_window *window, int bytes) {
  ptrdiff_t span = 0;
  for (int axis = 0; axis < 3; ++axis)
    span += (window->taps[axis] - 1) * window->pitch[axis];
  return span * bytes;
}

#endif

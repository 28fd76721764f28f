/* Where a convolution's taps meet its input. */
#ifndef CORTEX_M4_GEOMETRY_H
#define CORTEX_M4_GEOMETRY_H

#include "dsp.h"
#include "sw_conv.h"

/* With a single axis as the width, along which taps are adjacent. */
INLINE sw_conv_shape shape_in_rows(const sw_conv_params *p) {
  sw_conv_shape s = sw_conv_shape_of(p);
  if (p->kernel.count == 1) {
    const sw_conv_axis only = s.h;
    s.h = s.w, s.w = only;
  }
  return s;
}

INLINE int is_within(const sw_conv_axis *axis, int32_t position) {
  return (uint32_t)position < (uint32_t)axis->in;
}

typedef struct {
  int32_t first, count;
} span;

/* Which of `count` positions, `step` apart from `start` on, are inside the input. */
INLINE span span_within(const sw_conv_axis *axis, int32_t start, int32_t step, int32_t count) {
  const int32_t first = start < 0 ? sw_min((step - 1 - start) / step, count) : 0;
  const int32_t end = sw_min((axis->in - start + step - 1) / step, count);
  const span inside = {first, sw_max(end - first, 0)};
  return inside;
}

#endif

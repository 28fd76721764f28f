/* Padding, as the index map of sw_remap.h. */
#ifndef SW_PAD_H
#define SW_PAD_H

#include "sw_ops.h"
#include "sw_remap.h"

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

static inline int32_t sw_pad_inner_axis(const sw_pad_params *p) {
  int32_t axis = p->x.shape.count - 1;
  while (axis > 0 && !p->before.at[axis] && !p->after.at[axis])
    --axis;
  return axis;
}

static inline int32_t sw_pad_source(const void *params, int32_t axis, int32_t index, int32_t *run) {
  const sw_pad_params *p = params;
  const int32_t size = p->x.shape.at[axis], at = index - p->before.at[axis];
  if (at >= 0 && at < size) {
    *run = size - at;
    return at;
  }
  switch (p->mode) {
  case REFLECT:
    return at < 0 ? -at : size - 1 - (at - size + 1);
  case REPLICATE:
    return at < 0 ? 0 : size - 1;
  case CIRCULAR:
    return at % size + (at % size < 0 ? size : 0);
  default:
    *run = at < 0 ? -at : INT32_MAX;
    return -1;
  }
}

#endif

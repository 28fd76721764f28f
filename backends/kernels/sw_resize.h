/* Where a resize reads. ops/resize.py defines the positions and the rounding. */
#ifndef SW_RESIZE_H
#define SW_RESIZE_H

#include "sw_ops.h"

enum { SW_NEAREST = 0, SW_NEAREST_EXACT = 1, SW_LINEAR = 2, SW_LINEAR_ALIGNED = 3 };
enum { SW_WEIGHT_BITS = 11, SW_WHOLE_WEIGHT = 1 << SW_WEIGHT_BITS };

/* Output `i` lies at (i + centre) * distance - shift in the input. */
typedef struct {
  int32_t size, outputs;
  float centre, distance, shift;
} sw_resize_axis;

/* Axis 0 is the innermost. One that the tensor lacks has a size of 1. */
static inline sw_resize_axis sw_resize_axis_of(const sw_resize_params *p, int32_t from_end) {
  const int32_t i = p->size.count - 1 - from_end;
  sw_resize_axis axis = {i < 0 ? 1 : p->x.shape.at[1 + i], i < 0 ? 1 : p->size.at[i], 0, 1, 0};
  if (p->mode == SW_LINEAR_ALIGNED) {
    axis.distance = (float)(axis.size - 1) / (float)sw_max(axis.outputs - 1, 1);
  } else if (i >= 0 && (axis.size != axis.outputs || p->mode == SW_NEAREST_EXACT)) {
    const float given = p->spacing.at[i];
    axis.distance = given > 0 ? given : (float)axis.size / (float)axis.outputs;
    axis.centre = p->mode == SW_NEAREST ? 0 : 0.5f, axis.shift = p->mode == SW_LINEAR ? 0.5f : 0;
  }
  return axis;
}

static inline int32_t sw_resize_nearest_input(const sw_resize_axis *axis, int32_t index) {
  const float at = ((float)index + axis->centre) * axis->distance;
  return at < (float)(axis->size - 1) ? (int32_t)at : axis->size - 1;
}

/* An input, and the weight of the one after it, which is less than the whole, and 0 at the end. */
typedef struct {
  int32_t first, weight;
} sw_resize_tap;

static inline sw_resize_tap sw_resize_tap_of(const sw_resize_axis *axis, int32_t index) {
  /* Volatile, so that no compiler fuses the product with the subtraction. */
  const volatile float centre = ((float)index + axis->centre) * axis->distance;
  const float at = centre - axis->shift;
  if (at < 0 || at >= (float)(axis->size - 1))
    return (sw_resize_tap){at < 0 ? 0 : axis->size - 1, 0};
  const int32_t first = (int32_t)at;
  const int32_t weight = (int32_t)((at - (float)first) * SW_WHOLE_WEIGHT + 0.5f);
  return (sw_resize_tap){first + (weight >> SW_WEIGHT_BITS), weight & (SW_WHOLE_WEIGHT - 1)};
}

/* An item is one row of the result, along the innermost axis. */
static inline sw_plan sw_resize_plan(const sw_resize_params *p, int takes) {
  const int32_t rows = sw_product(&p->out.shape, 0, p->size.count);
  return takes ? sw_work(rows, sw_elements(&p->out) / (p->mode < SW_LINEAR ? 12 : 2))
               : sw_decline();
}

#endif

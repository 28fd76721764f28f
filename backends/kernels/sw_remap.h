/* Copies values under one index map for each axis: padding, slices and tiling.
 * An item is one index of the axes before `inner`, the last axis that the map changes. */
#ifndef SW_REMAP_H
#define SW_REMAP_H

#include "sw_kernel.h"

/* The input index for an output index, or -1 for the fill value. It may raise `run` from 1 to
 * the number of outputs from here on that read consecutive inputs, or that are all filled. */
typedef int32_t sw_index_map(const void *p, int32_t axis, int32_t index, int32_t *run);

static inline sw_plan sw_remap_plan(const sw_tensor *out, int32_t inner) {
  return sw_work(sw_product(&out->shape, 0, inner), sw_elements(out) / 8);
}

static inline void sw_remap(const sw_tensor *x, const sw_tensor *result, int32_t inner,
                            sw_index_map *map, const void *p, int32_t fill, int32_t begin,
                            int32_t end) {
  const int32_t cell = sw_product(&x->shape, inner + 1, x->shape.count) * x->element_bytes,
                size = result->shape.at[inner];
  int8_t *out = (int8_t *)result->data + begin * size * cell;
  for (int32_t item = begin; item < end; ++item) {
    int32_t offset = 0, filled = 0, run = 1;
    for (int32_t axis = inner - 1, rest = item, pitch = x->shape.at[inner] * cell; axis >= 0;
         --axis) {
      const int32_t source = map(p, axis, rest % result->shape.at[axis], &run);
      filled |= source < 0;
      offset += source * pitch;
      rest /= result->shape.at[axis], pitch *= x->shape.at[axis];
    }
    for (int32_t index = 0; index < size; index += run, out += run * cell) {
      run = filled ? size : 1;
      const int32_t source = filled ? -1 : map(p, inner, index, &run);
      run = sw_min(run, size - index);
      const sw_values values = {(char *)out, x->element_bytes};
      if (source < 0)
        for (int32_t i = 0; i < run * cell / values.bytes; ++i)
          sw_put(values, i, fill);
      else
        memcpy(out, (const int8_t *)x->data + offset + source * cell, (size_t)(run * cell));
    }
  }
}

#endif

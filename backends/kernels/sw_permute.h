/* A permute as a walk over its result. */
#ifndef SW_PERMUTE_H
#define SW_PERMUTE_H

#include "sw_ops.h"
#include "sw_walk.h"

static inline void sw_permute_walk(sw_walk *walk, const sw_permute_params *p) {
  const int32_t channels_last[4] = {0, 2, 3, 1};
  int32_t strides[SW_MAX_RANK];
  for (int32_t i = p->x.shape.count - 1, stride = 1; i >= 0; --i) {
    const int32_t axis = p->x.channels_last ? channels_last[i & 3] : i;
    strides[axis] = stride;
    stride *= p->x.shape.at[axis];
  }
  sw_walk_init(walk);
  for (int32_t i = p->dims.count - 1; i >= 0; --i)
    sw_walk_add(walk, p->out.shape.at[i], strides[p->dims.at[i]], 0);
}

#endif

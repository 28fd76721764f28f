/* Walks a result in memory order, row by row, while following up to two strided sources. */
#ifndef SW_WALK_H
#define SW_WALK_H

#include "sw_kernel.h"

/* Axis 0 is the innermost. Axes that all sources cross evenly are merged, so rows are long. */
typedef struct {
  int32_t rank, size[SW_MAX_RANK], stride[2][SW_MAX_RANK];
  int32_t index[SW_MAX_RANK], offset[2];
} sw_walk;

static inline void sw_walk_init(sw_walk *walk) {
  memset(walk, 0, sizeof *walk);
  walk->rank = walk->size[0] = 1;
}

/* Adds an axis outside the ones so far. */
static inline void sw_walk_add(sw_walk *walk, int32_t size, int32_t stride_a, int32_t stride_b) {
  int32_t top = walk->rank - 1;
  if (size == 1)
    return;
  if (walk->size[top] != 1) {
    if (stride_a == walk->stride[0][top] * walk->size[top] &&
        stride_b == walk->stride[1][top] * walk->size[top]) {
      walk->size[top] *= size;
      return;
    }
    top = walk->rank++;
  }
  walk->size[top] = size, walk->stride[0][top] = stride_a, walk->stride[1][top] = stride_b;
}

static inline void sw_walk_seek(sw_walk *walk, int32_t element) {
  walk->offset[0] = walk->offset[1] = 0;
  for (int32_t axis = 0; axis < walk->rank; ++axis) {
    walk->index[axis] = element % walk->size[axis];
    element /= walk->size[axis];
    for (int source = 0; source < 2; ++source)
      walk->offset[source] += walk->index[axis] * walk->stride[source][axis];
  }
}

/* How many elements are left in this row, up to `most`. */
static inline int32_t sw_walk_row(const sw_walk *walk, int32_t most) {
  return sw_min(walk->size[0] - walk->index[0], most);
}

/* Moves to the start of the next row; after the last comes the first. */
static inline void sw_walk_next_row(sw_walk *walk) {
  for (int32_t axis = 0; axis < walk->rank; ++axis) {
    const int carry = axis == 0 || walk->index[axis] + 1 == walk->size[axis];
    const int32_t move = carry ? -walk->index[axis] : 1;
    walk->index[axis] += move;
    for (int source = 0; source < 2; ++source)
      walk->offset[source] += move * walk->stride[source][axis];
    if (!carry)
      return;
  }
}

#endif

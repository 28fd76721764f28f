/* Broadcasting, and the plain form of `add`. An item is an element. */
#ifndef SW_BINARY_H
#define SW_BINARY_H

#include "sw_math.h"
#include "sw_ops.h"
#include "sw_walk.h"

/* One source of a row. Its stride is 1, or 0 where it is broadcast. */
typedef struct {
  sw_values values;
  int32_t stride;
} sw_row;

static inline const char *sw_broadcast_shape(const sw_tensor *a, const sw_tensor *b,
                                             sw_ints *shape) {
  shape->count = sw_max(a->shape.count, b->shape.count);
  for (int32_t axis = 0; axis < shape->count; ++axis) {
    const int32_t left = sw_size_from_end(a, axis), right = sw_size_from_end(b, axis);
    SW_REQUIRE(left == right || left == 1 || right == 1, "the shapes must broadcast");
    shape->at[shape->count - 1 - axis] = left == 1 ? right : left;
  }
  return NULL;
}

static inline int sw_same_shape(const sw_ints *a, const sw_ints *b) {
  int32_t difference = a->count ^ b->count;
  for (int32_t axis = 0; axis < a->count && !difference; ++axis)
    difference = a->at[axis] ^ b->at[axis];
  return !difference;
}

static inline void sw_broadcast_walk(sw_walk *walk, const sw_tensor *a, const sw_tensor *b,
                                     const sw_tensor *out) {
  sw_walk_init(walk);
  for (int32_t axis = 0, stride_a = 1, stride_b = 1; axis < out->shape.count; ++axis) {
    const int32_t left = sw_size_from_end(a, axis), right = sw_size_from_end(b, axis);
    sw_walk_add(walk, sw_size_from_end(out, axis), left == 1 ? 0 : stride_a,
                right == 1 ? 0 : stride_b);
    stride_a *= left, stride_b *= right;
  }
}

static inline void sw_add_row(const sw_add_params *p, sw_row a, sw_row b, sw_values out, int32_t i,
                              int32_t count) {
  for (; i < count; ++i) {
    const int64_t total =
        (int64_t)(sw_get(a.values, i * a.stride) - p->a_zero_point) * p->a_multiplier +
        (int64_t)(sw_get(b.values, i * b.stride) - p->b_zero_point) * p->b_multiplier;
    sw_put(out, i,
           sw_saturate(sw_to_int32(sw_round_shift(total, p->shift)), p->out_zero_point, p->low,
                       p->high));
  }
}

/* An int16 add cuts each multiplier after its lowest byte, so that 32 bits hold every product. The
 * sum over the lower parts is shifted right by 8 first, and so the rounding must lie above that. */
#define SW_LEAST_SPLIT_SHIFT 9

#endif

/* Where attention finds a head's operands and results. */
#ifndef SW_FLOATS_HEADS_H
#define SW_FLOATS_HEADS_H

#include "sw_ops.h"

static inline const float *head_of(const sw_tensor *x, const sw_ints *sizes, const sw_ints *strides,
                                   int32_t offset, int32_t head) {
  for (int32_t axis = sizes->count - 2; axis >= 0; head /= sizes->at[axis--])
    offset += head % sizes->at[axis] * strides->at[axis];
  return (const float *)x->data + offset;
}
#define HEAD_OF(x) head_of(&p->x, &p->x##_sizes, &p->x##_strides, p->x##_offset, head)
#define PITCH_OF(x) ((ptrdiff_t)p->x##_strides.at[p->x##_strides.count - 1])

/* In the result, `inner` heads lie between one query and the next. */
static inline float *result_of(const sw_float_attention_params *p, int32_t head, int32_t query) {
  const int32_t axis = p->scores.count - 2, inner = sw_product(&p->scores, p->query_axis, axis);
  return (float *)p->out.data +
         ((head / inner * p->scores.at[axis] + query) * inner + head % inner) * p->value_depth;
}

#endif

/* sw_recurrent.h with float32 activations. A set's floats come first: see floats/portable.h. */
#ifndef SW_FLOAT_RECURRENT_H
#define SW_FLOAT_RECURRENT_H

#include "floats/functions.h"
#include "sw_float.h"
#include "sw_layer.h"
#include "sw_ops.h"

/* Each row of weights by the state. */
typedef void sw_state_sums_function(const sw_tensor *weights, const float *state, float *sums);

static inline void sw_plain_state_sums(const sw_tensor *weights, const float *state, float *sums) {
  const int32_t rows = weights->shape.at[0], hidden = weights->shape.at[1];
  for (int32_t row = 0; row < rows; ++row) {
    float sum = 0;
    for (int32_t i = 0; i < hidden; ++i)
      sum += sw_weight(weights, row * hidden + i) * state[i];
    sums[row] = sum;
  }
}

FLOAT_INLINE floats floats_sigmoid(floats x) {
  const floats one = floats_splat(1.0f);
  return one / (one + floats_exp(floats_min(floats_splat(89.0f), -x)));
}

FLOAT_INLINE floats floats_tanh(floats x) {
  return floats_step(floats_sigmoid(x + x), floats_splat(2.0f), -1.0f);
}

/* `count` cells, or a vector of them. Each gate's values are `hidden` after the last's. */
FLOAT_INLINE void sw_float_cells(const sw_layer_shape *s, float clip, const float *x,
                                 const float *from_state, const float *state, float *out,
                                 int32_t count) {
#define PART(values, index) floats_load_some(values + (index) * s->hidden, count, 0)
#define GATE(index) floats_sigmoid(PART(x, index) + PART(from_state, index))
  const floats first = GATE(0), second = GATE(1);
  if (s->gates == 3 * s->hidden) {
    const floats next = floats_tanh(PART(x, 2) + first * PART(from_state, 2));
    floats_store_some(out, next + second * (PART(state, 0) - next), count);
    return;
  }
  floats cell = second * PART(state, 1) + first * floats_tanh(PART(x, 2) + PART(from_state, 2));
  if (clip > 0)
    cell = floats_min(floats_splat(clip), floats_max(floats_splat(-clip), cell));
  floats_store_some(out + s->hidden, cell, count);
  floats_store_some(out, GATE(3) * floats_tanh(cell), count);
}

static inline void sw_float_recurrent_run(const sw_float_recurrent_params *p, int32_t begin,
                                          int32_t end, float *from_state,
                                          sw_state_sums_function *state_sums) {
  const sw_layer_shape s = sw_layer_shape_of(&p->x, &p->state, &p->weight);
  const float *scales = p->scales.data, *bias = p->bias.data;
  for (int32_t item = begin; item < end; ++item) {
    const float *state =
        (const float *)p->state.data + (p->state.shape.at[0] > 1 ? item * s.width : 0);
    for (int32_t step = 0; step < s.steps; ++step) {
      const int32_t at = (p->reverse ? s.steps - 1 - step : step) * s.batch + item;
      const float *x = (const float *)p->x.data + at * s.gates;
      float *out = (float *)p->out.data + at * s.width;
      state_sums(&p->weight, state, from_state);
      FLOATS_FOR_EACH(s.gates, {
        floats sums = floats_load_some(from_state + i, n, 0);
        sums = scales ? sums * floats_load_some(scales + i, n, 0) : sums;
        floats_store_some(from_state + i, sums + floats_load_some(bias + i, n, 0), n);
      });
      FLOATS_FOR_EACH(s.hidden,
                      sw_float_cells(&s, p->clip, x + i, from_state + i, state + i, out + i, n));
      state = out;
    }
  }
}

#endif

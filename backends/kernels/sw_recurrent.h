/* One direction of one LSTM or GRU layer, around an instruction set's dot product.
 * An item is one sequence of the batch. ops/recurrent.py defines each step. */
#ifndef SW_RECURRENT_H
#define SW_RECURRENT_H

#include "sw_math.h"
#include "sw_ops.h"

typedef struct {
  int32_t steps, batch, hidden, gates, width;
} sw_layer_shape;

static inline sw_layer_shape sw_layer_shape_of(const sw_tensor *x, const sw_tensor *state,
                                               const sw_tensor *weight) {
  const sw_layer_shape s = {x->shape.at[0], x->shape.at[1], weight->shape.at[1],
                            weight->shape.at[0], state->shape.at[1]};
  return s;
}

static inline const char *sw_layer_result_shape(const sw_tensor *x, const sw_tensor *state,
                                                const sw_tensor *weight, const sw_tensor *bias,
                                                sw_ints *shape) {
  SW_REQUIRE(x->shape.count == 3 && state->shape.count == 2 && sw_all_from(&weight->shape, 2, 1),
             "a tensor has the wrong rank");
  const sw_layer_shape s = sw_layer_shape_of(x, state, weight);
  SW_REQUIRE((s.gates == 4LL * s.hidden && s.width == 2 * s.hidden) ||
                 (s.gates == 3LL * s.hidden && s.width == s.hidden),
             "the weight and the state are not an LSTM's or a GRU's");
  SW_REQUIRE(x->shape.at[2] == s.gates && sw_elements(bias) == s.gates &&
                 (state->shape.at[0] == 1 || state->shape.at[0] == s.batch),
             "the gates, the bias or the state do not fit the weight");
  *shape = x->shape;
  shape->at[2] = s.width;
  return NULL;
}

static inline sw_plan sw_layer_plan(sw_layer_shape s, int32_t lanes) {
  sw_plan plan = sw_work(s.batch, (int64_t)s.steps * s.batch * s.gates * (s.hidden / lanes + 8));
  plan.scratch_bytes = 4LL * s.gates;
  return plan;
}

typedef int64_t sw_dot_function(const int8_t *weight, const int16_t *values, int32_t count);

/* 12 fraction bits in, 15 out. */
static inline int32_t sw_tanh(const sw_recurrent_params *p, int64_t x) {
  return sw_interpolate(p->tanh.data, 7, sw_to_int32(x));
}
static inline int32_t sw_sigmoid(const sw_recurrent_params *p, int64_t x) {
  return (sw_tanh(p, x >> 1) + 32768) >> 1;
}
static inline int64_t sw_gated(int32_t gate, int64_t value) {
  return sw_round_shift(gate * value, 15);
}

static inline int32_t sw_to_state(const sw_recurrent_params *p, int64_t fraction) {
  return sw_rescale((int32_t)fraction, p->to_state, p->to_state_shift);
}

static inline void sw_recurrent_run(const sw_recurrent_params *p, int32_t begin, int32_t end,
                                    int32_t *held, sw_dot_function *dot) {
  const sw_layer_shape s = sw_layer_shape_of(&p->x, &p->state, &p->weight);
  const int32_t n = s.hidden, *multiplier = p->multiplier.data, *bias = p->bias.data;
  const int8_t *shift = p->shift.data;
  for (int32_t item = begin; item < end; ++item) {
    const int16_t *state =
        (const int16_t *)p->state.data + (p->state.shape.at[0] > 1 ? item * s.width : 0);
    for (int32_t step = 0; step < s.steps; ++step) {
      const int32_t at = (p->reverse ? s.steps - 1 - step : step) * s.batch + item;
      const int16_t *x = (const int16_t *)p->x.data + at * s.gates;
      int16_t *out = (int16_t *)p->out.data + at * s.width;
      for (int32_t g = 0; g < s.gates; ++g) {
        const int32_t sum = sw_to_int32(dot((const int8_t *)p->weight.data + g * n, state, n));
        held[g] = sw_to_int32((int64_t)sw_rescale(sum, multiplier[g], shift[g]) + bias[g]);
      }
#define GIVEN(gate) ((int64_t)sw_rescale(x[(gate) * n + i], p->to_gate, p->to_gate_shift))
#define BOTH(gate) (GIVEN(gate) + held[(gate) * n + i])
      for (int32_t i = 0; i < n; ++i) {
        if (s.gates == 3 * n) {
          const int32_t next = sw_to_state(
              p, sw_tanh(p, GIVEN(2) + sw_gated(sw_sigmoid(p, BOTH(0)), held[2 * n + i])));
          out[i] = (int16_t)sw_saturate(
              next + (int32_t)sw_gated(sw_sigmoid(p, BOTH(1)), state[i] - next), 0, -INT16_MAX,
              INT16_MAX);
          continue;
        }
        const int64_t kept = sw_gated(sw_sigmoid(p, BOTH(1)), state[n + i]);
        const int32_t added = sw_to_state(p, sw_gated(sw_sigmoid(p, BOTH(0)), sw_tanh(p, BOTH(2))));
        const int32_t cell = sw_saturate((int32_t)kept + added, 0, -INT16_MAX, INT16_MAX);
        const int32_t squashed = sw_tanh(p, sw_rescale(cell, p->from_state, p->from_state_shift));
        out[i] = (int16_t)sw_saturate(sw_to_state(p, sw_gated(sw_sigmoid(p, BOTH(3)), squashed)), 0,
                                      -INT16_MAX, INT16_MAX);
        out[n + i] = (int16_t)cell;
      }
#undef GIVEN
#undef BOTH
      state = out;
    }
  }
}

#endif

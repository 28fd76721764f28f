/* One direction of one LSTM or GRU layer, around an instruction set's dot product.
 * ops/recurrent.py defines the arithmetic. */
#ifndef SW_RECURRENT_H
#define SW_RECURRENT_H

#include "sw_layer.h"
#include "sw_math.h"
#include "sw_ops.h"

typedef int64_t sw_dot_function(sw_values weight, const int16_t *values, int32_t count);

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
                                    int32_t *from_state, sw_dot_function *dot) {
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
        const int64_t sum = dot(sw_values_at(&p->weight, g * n), state, n);
        const int32_t share = sw_is_wide(&p->weight)
                                  ? sw_rescale_wide(sum, multiplier[g], shift[g])
                                  : sw_rescale(sw_to_int32(sum), multiplier[g], shift[g]);
        from_state[g] = sw_to_int32((int64_t)share + bias[g]);
      }
#define GIVEN(gate) ((int64_t)sw_rescale(x[(gate) * n + i], p->to_gate, p->to_gate_shift))
#define BOTH(gate) (GIVEN(gate) + from_state[(gate) * n + i])
      for (int32_t i = 0; i < n; ++i) {
        if (s.gates == 3 * n) {
          const int32_t next = sw_to_state(
              p, sw_tanh(p, GIVEN(2) + sw_gated(sw_sigmoid(p, BOTH(0)), from_state[2 * n + i])));
          out[i] = (int16_t)sw_saturate(
              next + (int32_t)sw_gated(sw_sigmoid(p, BOTH(1)), state[i] - next), 0, -INT16_MAX,
              INT16_MAX);
          continue;
        }
        const int64_t kept = sw_gated(sw_sigmoid(p, BOTH(1)), state[n + i]);
        const int32_t added = sw_to_state(p, sw_gated(sw_sigmoid(p, BOTH(0)), sw_tanh(p, BOTH(2))));
        const int32_t cell = sw_saturate((int32_t)kept + added, 0, -p->limit, p->limit);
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

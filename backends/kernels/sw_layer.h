/* The shape of one direction of one LSTM or GRU layer, with integer or float activations.
 * An item is one sequence of the batch. */
#ifndef SW_LAYER_H
#define SW_LAYER_H

#include "sw_kernel.h"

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

#endif

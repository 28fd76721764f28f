#include "floats/portable.h"

#include "sw_float_recurrent.h"

const char *sw_float_recurrent_check(const sw_float_recurrent_params *p, sw_ints *shape) {
  SW_REQUIRE(!p->scales.data || sw_elements(&p->scales) == sw_elements(&p->bias),
             "there must be one scale for each gate");
  return sw_layer_result_shape(&p->x, &p->state, &p->weight, &p->bias, shape);
}

sw_plan sw_float_recurrent_portable_plan(const sw_float_recurrent_params *p) {
  return sw_layer_plan(sw_layer_shape_of(&p->x, &p->state, &p->weight), 1);
}

void sw_float_recurrent_portable(const sw_float_recurrent_params *p, int32_t begin, int32_t end,
                                 void *scratch) {
  sw_float_recurrent_run(p, begin, end, scratch, sw_plain_state_sums);
}

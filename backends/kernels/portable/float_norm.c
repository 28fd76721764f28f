#define SW_KERNEL sw_float_norm_portable
#define SW_PLAN sw_float_norm_portable_plan
#include "floats/portable.h"

#include "floats/norm.h"

const char *sw_float_norm_check(const sw_float_norm_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_REQUIRE(p->axes >= 1 && p->axes <= shape->count, "x must have the axes of a row");
  SW_REQUIRE((!p->weight.data || sw_elements(&p->weight) == row_length(p)) &&
                 (!p->bias.data || sw_elements(&p->bias) == row_length(p)),
             "there must be one weight and bias for each value of a row");
  return NULL;
}

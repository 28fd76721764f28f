#define SW_KERNEL sw_float_gelu_portable
#define SW_PLAN sw_float_gelu_portable_plan
#include "floats/portable.h"

#include "floats/gelu.h"

const char *sw_float_gelu_check(const sw_float_gelu_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return NULL;
}

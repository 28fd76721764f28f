#define SW_KERNEL sw_float_softmax_portable
#define SW_PLAN sw_float_softmax_portable_plan
#include "floats/portable.h"

#include "floats/softmax.h"

const char *sw_float_softmax_check(const sw_float_softmax_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return sw_check_mask(&p->x, &p->mask);
}

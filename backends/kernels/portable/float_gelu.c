#include "sw_float.h"
#include "sw_ops.h"

const char *sw_float_gelu_check(const sw_float_gelu_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return NULL;
}

sw_plan sw_float_gelu_portable_plan(const sw_float_gelu_params *p) {
  return sw_work(sw_elements(&p->x), 12LL * sw_elements(&p->x));
}

void sw_float_gelu_portable(const sw_float_gelu_params *p, int32_t begin, int32_t end,
                            void *scratch) {
  (void)scratch;
  sw_gelu(p->x.data, p->out.data, begin, end);
}

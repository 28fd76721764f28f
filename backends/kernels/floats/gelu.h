/* An item is one value. */
#include "functions.h"
#include "sw_ops.h"

sw_plan SW_PLAN(const sw_float_gelu_params *p) {
  return sw_work(sw_elements(&p->x), 12LL * sw_elements(&p->x) / FLOAT_LANES);
}

void SW_KERNEL(const sw_float_gelu_params *p, int32_t begin, int32_t end, void *scratch) {
  const float *x = (const float *)p->x.data + begin;
  float *out = (float *)p->out.data + begin;
  (void)scratch;
  FLOATS_FOR_EACH(end - begin,
                  floats_store_some(out + i, floats_gelu(floats_load_some(x + i, n, 0)), n));
}

#include "sw_math.h"
#include "sw_ops.h"

const char *sw_quantize_check(const sw_quantize_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return sw_check_bounds(&p->out, p->zero_point, p->low, p->high);
}

sw_plan sw_quantize_portable_plan(const sw_quantize_params *p) {
  return sw_work(sw_elements(&p->x), 3LL * sw_elements(&p->x));
}

void sw_quantize_portable(const sw_quantize_params *p, int32_t begin, int32_t end, void *scratch) {
  const float *x = p->x.data;
  const sw_values out = sw_values_at(&p->out, 0);
  (void)scratch;
  for (int32_t i = begin; i < end; ++i)
    sw_put(out, i, sw_quantize(x[i], p->reciprocal, p->zero_point, p->low, p->high));
}

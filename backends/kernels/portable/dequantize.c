#include "sw_math.h"
#include "sw_ops.h"

const char *sw_dequantize_check(const sw_dequantize_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return sw_check_zero_point(&p->x, p->zero_point);
}

sw_plan sw_dequantize_portable_plan(const sw_dequantize_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->x));
}

void sw_dequantize_portable(const sw_dequantize_params *p, int32_t begin, int32_t end,
                            void *scratch) {
  const sw_values x = sw_values_at(&p->x, 0);
  float *out = p->out.data;
  (void)scratch;
  for (int32_t i = begin; i < end; ++i)
    out[i] = (float)(sw_get(x, i) - p->zero_point) * p->scale;
}

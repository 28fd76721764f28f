#include "sw_binary.h"

const char *sw_mul_check(const sw_mul_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_check_same_type(&p->a, &p->b));
  SW_PASS_ON(sw_check_zero_point(&p->b, p->b_zero_point));
  SW_PASS_ON(sw_check_factor(p->multiplier, p->shift));
  SW_PASS_ON(sw_check_output(&p->a, p->a_zero_point, &p->out, p->out_zero_point, p->low, p->high));
  return sw_broadcast_shape(&p->a, &p->b, shape);
}

sw_plan sw_mul_portable_plan(const sw_mul_params *p) {
  return sw_work(sw_elements(&p->out), 4LL * sw_elements(&p->out));
}

static void wide_row(const sw_mul_params *p, sw_row a, sw_row b, int16_t *out, int32_t count) {
  const int16_t *x = (const int16_t *)a.values.data, *y = (const int16_t *)b.values.data;
  const int32_t multiplier = p->multiplier, shift = p->shift, low = p->low, high = p->high;
  for (int32_t i = 0; i < count; ++i, x += a.stride, y += b.stride)
    out[i] = (int16_t)sw_saturate(sw_rescale(*x * *y, multiplier, shift), 0, low, high);
}

static void row(const void *p, sw_row a, sw_row b, sw_values out, int32_t count) {
  if (out.bytes == 2)
    wide_row(p, a, b, (int16_t *)out.data, count);
  else
    sw_mul_row(p, a, b, out, 0, count);
}

void sw_mul_portable(const sw_mul_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

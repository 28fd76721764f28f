#include "sw_binary.h"

const char *sw_mul_check(const sw_mul_params *p, sw_ints *shape) {
  SW_REQUIRE(sw_is_int8(p->b_zero_point), "zero points must be int8");
  SW_PASS_ON(sw_check_scaling(p->a_zero_point, p->multiplier, p->shift));
  SW_PASS_ON(sw_check_output(p->out_zero_point, p->low, p->high));
  return sw_broadcast_shape(&p->a, &p->b, shape);
}

sw_plan sw_mul_portable_plan(const sw_mul_params *p) {
  return sw_work(sw_elements(&p->out), 4LL * sw_elements(&p->out));
}

static void row(const void *p, sw_row a, sw_row b, int8_t *out, int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    out[i] = sw_mul_one(p, a.data[i * a.step], b.data[i * b.step]);
}

void sw_mul_portable(const sw_mul_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

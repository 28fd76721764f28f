#include "sw_binary.h"

static int is_multiplier(int32_t value) { return value >= -(1 << 21) && value <= 1 << 21; }

const char *sw_add_check(const sw_add_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_check_same_type(&p->a, &p->b));
  SW_PASS_ON(sw_check_zero_point(&p->b, p->b_zero_point));
  SW_REQUIRE(is_multiplier(p->a_multiplier) && is_multiplier(p->b_multiplier) && p->shift >= 0 &&
                 p->shift <= 30,
             "a multiplier or the shift is out of range");
  SW_PASS_ON(sw_check_output(&p->a, p->a_zero_point, &p->out, p->out_zero_point, p->low, p->high));
  return sw_broadcast_shape(&p->a, &p->b, shape);
}

sw_plan sw_add_portable_plan(const sw_add_params *p) {
  return sw_work(sw_elements(&p->out), 3LL * sw_elements(&p->out));
}

static void row(const void *p, sw_row a, sw_row b, sw_values out, int32_t count) {
  sw_add_row(p, a, b, out, 0, count);
}

void sw_add_portable(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

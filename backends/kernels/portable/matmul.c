#include "sw_matmul.h"

const char *sw_matmul_check(const sw_matmul_params *p, sw_ints *shape) {
  SW_REQUIRE(p->a.shape.count >= 2 && p->b.shape.count >= 2 &&
                 sw_last_size(&p->a) == sw_size_from_end(&p->b, 1),
             "the operands must be matrices that multiply");
  SW_REQUIRE(p->narrow >= 0 && p->narrow <= 31, "a shift is out of range");
  SW_PASS_ON(sw_check_same_type(&p->a, &p->b));
  SW_PASS_ON(sw_check_zero_point(&p->b, p->b_zero_point));
  SW_PASS_ON(sw_check_factor(p->multiplier, p->shift));
  shape->count = sw_max(p->a.shape.count, p->b.shape.count);
  for (int32_t axis = 0; axis < shape->count; ++axis) {
    const int32_t left = axis == 0 ? 1 : sw_size_from_end(&p->a, axis),
                  right = axis == 1 ? 1 : sw_size_from_end(&p->b, axis);
    SW_REQUIRE(left == right || left == 1 || right == 1, "the shapes must broadcast");
    shape->at[shape->count - 1 - axis] = left == 1 ? right : left;
  }
  return sw_check_output(&p->a, p->a_zero_point, &p->out, p->out_zero_point, p->low, p->high);
}

sw_plan sw_matmul_portable_plan(const sw_matmul_params *p) {
  return sw_work(sw_elements(&p->out) / sw_last_size(&p->out),
                 (int64_t)sw_elements(&p->out) * sw_last_size(&p->a));
}

void sw_matmul_portable(const sw_matmul_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_product_shape s = sw_product_shape_of(p);
  (void)scratch;
  for (int32_t item = begin; item < end; ++item) {
    const sw_values a = sw_values_at(
        &p->a, (sw_matrix_of(&p->a, &p->out, item / s.rows) * s.rows + item % s.rows) * s.depth);
    const sw_values b =
        sw_values_at(&p->b, sw_matrix_of(&p->b, &p->out, item / s.rows) * s.depth * s.columns);
    for (int32_t column = 0; column < s.columns; ++column) {
      int64_t sum = 0;
      for (int32_t k = 0; k < s.depth; ++k)
        sum += (sw_get(a, k) - p->a_zero_point) *
               (sw_get(b, k * s.columns + column) - p->b_zero_point);
      sw_put(sw_values_at(&p->out, item * s.columns), column, sw_matmul_finish(p, sum));
    }
  }
}

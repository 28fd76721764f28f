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

static void narrow_row(const sw_add_params *p, sw_row a, sw_row b, int8_t *out, int32_t count) {
  const int8_t *x = (const int8_t *)a.values.data, *y = (const int8_t *)b.values.data;
  const int32_t x_multiplier = p->a_multiplier, y_multiplier = p->b_multiplier, shift = p->shift;
  const int32_t offset =
      (1 << shift >> 1) - p->a_zero_point * x_multiplier - p->b_zero_point * y_multiplier;
  const int32_t zero_point = p->out_zero_point, low = p->low, high = p->high;
  for (int32_t i = 0; i < count; ++i, x += a.stride, y += b.stride)
    out[i] = (int8_t)sw_saturate((*x * x_multiplier + *y * y_multiplier + offset) >> shift,
                                 zero_point, low, high);
}

static void wide_row(const sw_add_params *p, sw_row a, sw_row b, int16_t *out, int32_t count) {
  const int16_t *x = (const int16_t *)a.values.data, *y = (const int16_t *)b.values.data;
  const int32_t x_upper = p->a_multiplier >> 8, x_lower = p->a_multiplier & 255;
  const int32_t y_upper = p->b_multiplier >> 8, y_lower = p->b_multiplier & 255;
  const int32_t half = 1 << (p->shift - 1), shift = p->shift - 8, low = p->low, high = p->high;
  for (int32_t i = 0; i < count; ++i, x += a.stride, y += b.stride) {
    const int32_t lower = (*x * x_lower + *y * y_lower + half) >> 8;
    out[i] = (int16_t)sw_saturate((*x * x_upper + *y * y_upper + lower) >> shift, 0, low, high);
  }
}

static void row(const void *context, sw_row a, sw_row b, sw_values out, int32_t count) {
  const sw_add_params *p = context;
  if (out.bytes == 1)
    narrow_row(p, a, b, (int8_t *)out.data, count);
  else if (p->shift >= SW_LEAST_SPLIT_SHIFT)
    wide_row(p, a, b, (int16_t *)out.data, count);
  else
    sw_add_row(p, a, b, out, 0, count);
}

void sw_add_portable(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

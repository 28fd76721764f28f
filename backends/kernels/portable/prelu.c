/* An item is one index of the axes up to and including `dim`. */
#include "sw_math.h"
#include "sw_ops.h"

const char *sw_prelu_check(const sw_prelu_params *p, sw_ints *shape) {
  const int32_t slopes = sw_elements(&p->multiplier) - 1;
  *shape = p->x.shape;
  SW_REQUIRE(p->dim >= 0 && p->dim < shape->count, "dim must be an axis");
  SW_REQUIRE((slopes == 1 || slopes == shape->at[p->dim]) && sw_elements(&p->shift) == slopes + 1,
             "there must be one slope, or one for each channel");
  SW_PASS_ON(sw_check_shifts(p->shift.data, slopes + 1));
  return sw_check_output(&p->x, p->x_zero_point, &p->out, p->out_zero_point, p->low, p->high);
}

sw_plan sw_prelu_portable_plan(const sw_prelu_params *p) {
  return sw_work(sw_product(&p->x.shape, 0, p->dim + 1), 4LL * sw_elements(&p->x));
}

void sw_prelu_portable(const sw_prelu_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t slopes = sw_elements(&p->multiplier) - 1, *multiplier = p->multiplier.data;
  const int32_t cell = sw_product(&p->x.shape, p->dim + 1, p->x.shape.count);
  const int8_t *shift = p->shift.data;
  const sw_values x = sw_values_at(&p->x, 0), out = sw_values_at(&p->out, 0);
  (void)scratch;
  for (int32_t item = begin, slope = 1 + begin % slopes; item < end; ++item) {
    for (int32_t i = item * cell; i < (item + 1) * cell; ++i) {
      const int32_t value = sw_get(x, i) - p->x_zero_point, entry = value < 0 ? slope : 0;
      sw_put(out, i,
             sw_saturate(sw_rescale(value, multiplier[entry], shift[entry]), p->out_zero_point,
                         p->low, p->high));
    }
    slope = slope == slopes ? 1 : slope + 1;
  }
}

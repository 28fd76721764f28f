/* An item is one index. */
#include "sw_indices.h"
#include "sw_math.h"
#include "sw_ops.h"

const char *sw_embedding_check(const sw_embedding_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_lookup_shape(&p->x, &p->weight, shape));
  SW_REQUIRE(sw_elements(&p->multiplier) == p->weight.shape.at[0] &&
                 sw_elements(&p->shift) == p->weight.shape.at[0],
             "there must be one multiplier and one shift for each row");
  /* Only of the rows that are read, since a table can be long. */
  for (int32_t i = 0, count = sw_elements(&p->x); i < count; ++i)
    SW_PASS_ON(sw_check_shifts((const int8_t *)p->shift.data + sw_index(&p->x, i), 1));
  return sw_check_bounds(&p->out, p->out_zero_point, p->low, p->high);
}

sw_plan sw_embedding_portable_plan(const sw_embedding_params *p) {
  return sw_work(sw_elements(&p->x), 3LL * sw_elements(&p->out));
}

void sw_embedding_portable(const sw_embedding_params *p, int32_t begin, int32_t end,
                           void *scratch) {
  const int32_t width = p->weight.shape.at[1];
  (void)scratch;
  for (int32_t item = begin; item < end; ++item) {
    const int32_t row = (int32_t)sw_index(&p->x, item);
    const int32_t multiplier = ((const int32_t *)p->multiplier.data)[row],
                  shift = ((const int8_t *)p->shift.data)[row];
    const sw_values values = sw_values_at(&p->weight, row * width);
    const sw_values out = sw_values_at(&p->out, item * width);
    for (int32_t i = 0; i < width; ++i)
      sw_put(out, i,
             sw_saturate(sw_rescale(sw_get(values, i), multiplier, shift), p->out_zero_point,
                         p->low, p->high));
  }
}

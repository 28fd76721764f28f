#include "sw_reduce.h"

const char *sw_reduce_check(const sw_reduce_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_check_factor(p->multiplier, p->shift));
  SW_PASS_ON(sw_check_output(&p->x, p->x_zero_point, &p->out, p->out_zero_point, p->low, p->high));
  SW_REQUIRE(p->kind >= SW_SUM && p->kind <= SW_MINIMUM, "the kind is unknown");
  int32_t terms = 1;
  shape->count = 0;
  for (int32_t axis = 0; axis < p->x.shape.count; ++axis) {
    if (!sw_is_summed(p, axis))
      shape->at[shape->count++] = p->x.shape.at[axis];
    else if (p->keepdim)
      shape->at[shape->count++] = 1;
    terms *= sw_is_summed(p, axis) ? p->x.shape.at[axis] : 1;
  }
  return p->kind <= SW_MEAN ? sw_check_terms(&p->x, terms) : NULL;
}

sw_plan sw_reduce_portable_plan(const sw_reduce_params *p) {
  return sw_work(sw_elements(&p->out), sw_elements(&p->x));
}

static inline int32_t combine(int32_t kind, int32_t a, int32_t b) {
  return kind == SW_MAXIMUM ? sw_max(a, b) : kind == SW_MINIMUM ? sw_min(a, b) : a + b;
}

void sw_reduce_portable(const sw_reduce_params *p, int32_t begin, int32_t end, void *scratch) {
  sw_reduction r;
  (void)scratch;
  sw_reduction_init(&r, p);
  for (int32_t item = begin; item < end; ++item) {
    int32_t sum = p->kind == SW_MAXIMUM ? INT16_MIN : p->kind == SW_MINIMUM ? INT16_MAX : 0;
    sw_walk_seek(&r.kept, item);
    SW_FOR_EACH_ROW(r) {
      const sw_values row = sw_values_at(&p->x, r.kept.offset[0] + r.summed.offset[0]);
      for (int32_t i = 0; i < r.summed.size[0]; ++i)
        sum = combine(p->kind, sum, sw_get(row, i * r.summed.stride[0][0]));
    }
    sw_put(sw_values_at(&p->out, 0), item, sw_reduction_finish(&r, p, sum));
  }
}

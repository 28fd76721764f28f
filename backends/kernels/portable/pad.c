#include "sw_pad.h"

const char *sw_pad_check(const sw_pad_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_PASS_ON(sw_check_same_type(&p->x, &p->out));
  SW_REQUIRE(shape->count > 0 && p->before.count == shape->count && p->after.count == shape->count,
             "there must be two amounts for each axis");
  SW_REQUIRE(p->mode >= CONSTANT && p->mode <= CIRCULAR, "the mode is unknown");
  for (int32_t axis = 0; axis < shape->count; ++axis) {
    const int32_t size = shape->at[axis], most = sw_max(p->before.at[axis], p->after.at[axis]);
    SW_REQUIRE(most <= 0 || p->mode == CONSTANT || size > (p->mode == REFLECT ? most : 0),
               "the input is too short for this padding");
    SW_REQUIRE(sw_size((int64_t)size + sw_max(p->after.at[axis], 0)) >= 0,
               "the padding is too large");
    shape->at[axis] = sw_size((int64_t)size + p->before.at[axis] + p->after.at[axis]);
  }
  return NULL;
}

sw_plan sw_pad_portable_plan(const sw_pad_params *p) {
  return sw_remap_plan(&p->out, sw_pad_inner_axis(p));
}

void sw_pad_portable(const sw_pad_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_remap(&p->x, &p->out, sw_pad_inner_axis(p), sw_pad_source, p, p->value, begin, end);
}

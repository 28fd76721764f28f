#include "sw_ops.h"
#include "sw_remap.h"

enum { CONSTANT, REFLECT, REPLICATE, CIRCULAR };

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

static int32_t inner_axis(const sw_pad_params *p) {
  int32_t axis = p->x.shape.count - 1;
  while (axis > 0 && !p->before.at[axis] && !p->after.at[axis])
    --axis;
  return axis;
}

static int32_t source(const void *params, int32_t axis, int32_t index, int32_t *run) {
  const sw_pad_params *p = params;
  const int32_t size = p->x.shape.at[axis], at = index - p->before.at[axis];
  if (at >= 0 && at < size) {
    *run = size - at;
    return at;
  }
  switch (p->mode) {
  case REFLECT:
    return at < 0 ? -at : size - 1 - (at - size + 1);
  case REPLICATE:
    return at < 0 ? 0 : size - 1;
  case CIRCULAR:
    return at % size + (at % size < 0 ? size : 0);
  default:
    *run = at < 0 ? -at : INT32_MAX;
    return -1;
  }
}

sw_plan sw_pad_portable_plan(const sw_pad_params *p) {
  return sw_remap_plan(&p->out, inner_axis(p));
}

void sw_pad_portable(const sw_pad_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_remap(&p->x, &p->out, inner_axis(p), source, p, p->value, begin, end);
}

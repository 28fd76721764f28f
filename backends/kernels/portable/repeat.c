#include "sw_ops.h"
#include "sw_remap.h"

const char *sw_repeat_check(const sw_repeat_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_PASS_ON(sw_check_same_type(&p->x, &p->out));
  SW_REQUIRE(shape->count > 0 && sw_all_from(&p->repeats, shape->count, 0),
             "there must be one count for each axis");
  for (int32_t axis = 0; axis < shape->count; ++axis)
    shape->at[axis] = sw_size((int64_t)shape->at[axis] * p->repeats.at[axis]);
  return NULL;
}

static int32_t inner_axis(const sw_repeat_params *p) {
  int32_t axis = p->x.shape.count - 1;
  while (axis > 0 && p->repeats.at[axis] == 1)
    --axis;
  return axis;
}

static int32_t source(const void *params, int32_t axis, int32_t index, int32_t *run) {
  const int32_t size = ((const sw_repeat_params *)params)->x.shape.at[axis];
  *run = size - index % size;
  return index % size;
}

sw_plan sw_repeat_portable_plan(const sw_repeat_params *p) {
  return sw_remap_plan(&p->out, inner_axis(p));
}

void sw_repeat_portable(const sw_repeat_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_remap(&p->x, &p->out, inner_axis(p), source, p, 0, begin, end);
}

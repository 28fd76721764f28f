#include "sw_ops.h"
#include "sw_remap.h"

static int32_t bound(const sw_slice_params *p, int32_t index) {
  const int32_t size = p->x.shape.at[p->dim];
  return index < 0 ? sw_max(index + size, 0) : sw_min(index, size);
}

const char *sw_slice_check(const sw_slice_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_PASS_ON(sw_check_same_type(&p->x, &p->out));
  SW_REQUIRE(p->dim >= 0 && p->dim < shape->count && p->step > 0,
             "dim must be an axis, and step positive");
  shape->at[p->dim] = sw_ceil_div(sw_max(bound(p, p->end) - bound(p, p->start), 0), p->step);
  return NULL;
}

static int32_t source(const void *params, int32_t axis, int32_t index, int32_t *run) {
  const sw_slice_params *p = params;
  if (axis != p->dim)
    return index;
  if (p->step == 1)
    *run = INT32_MAX;
  return bound(p, p->start) + index * p->step;
}

sw_plan sw_slice_portable_plan(const sw_slice_params *p) { return sw_remap_plan(&p->out, p->dim); }

void sw_slice_portable(const sw_slice_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_remap(&p->x, &p->out, p->dim, source, p, 0, begin, end);
}

/* An item is one index of the axes before `dim`. */
#include "sw_indices.h"
#include "sw_ops.h"

const char *sw_scatter_check(const sw_scatter_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_REQUIRE(p->dim >= 0 && p->dim < shape->count && p->source.shape.count == shape->count,
             "dim must be an axis of both tensors");
  for (int32_t axis = 0; axis < shape->count; ++axis)
    SW_REQUIRE(p->source.shape.at[axis] ==
                   (axis == p->dim ? sw_elements(&p->index) : shape->at[axis]),
               "the source must have one slice for each index");
  SW_PASS_ON(sw_check_same_type(&p->x, &p->source));
  SW_PASS_ON(sw_check_same_type(&p->x, &p->out));
  return sw_check_indices(&p->index, -shape->at[p->dim], shape->at[p->dim]);
}

sw_plan sw_scatter_portable_plan(const sw_scatter_params *p) {
  return sw_work(sw_product(&p->x.shape, 0, p->dim), sw_elements(&p->x) / 16);
}

void sw_scatter_portable(const sw_scatter_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t cell = sw_product(&p->x.shape, p->dim + 1, p->x.shape.count) * p->x.element_bytes;
  const int32_t size = p->x.shape.at[p->dim], count = sw_elements(&p->index);
  (void)scratch;
  for (int32_t item = begin; item < end; ++item) {
    char *out = (char *)p->out.data + item * size * cell;
    memcpy(out, (const char *)p->x.data + item * size * cell, (size_t)(size * cell));
    for (int32_t i = 0; i < count; ++i) {
      const int32_t at = (int32_t)sw_index(&p->index, i);
      memcpy(out + (at < 0 ? at + size : at) * cell,
             (const char *)p->source.data + (item * count + i) * cell, (size_t)cell);
    }
  }
}

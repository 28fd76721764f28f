/* An item is one index of the axes before `dim`: one copy from each part. */
#include "sw_ops.h"

const char *sw_concat_check(const sw_concat_params *p, sw_ints *shape) {
  SW_REQUIRE(p->parts.count > 0, "there must be a part");
  *shape = p->parts.at[0].shape;
  SW_REQUIRE(p->dim >= 0 && p->dim < shape->count, "dim must be an axis of the parts");
  int64_t total = 0;
  for (int32_t i = 0; i < p->parts.count; ++i) {
    const sw_ints *part = &p->parts.at[i].shape;
    SW_REQUIRE(part->count == shape->count, "the parts must have one rank");
    for (int32_t axis = 0; axis < shape->count; ++axis)
      SW_REQUIRE(axis == p->dim || part->at[axis] == shape->at[axis],
                 "the parts may differ only along dim");
    SW_PASS_ON(sw_check_same_type(&p->parts.at[i], &p->out));
    total += part->at[p->dim];
  }
  shape->at[p->dim] = sw_size(total);
  return NULL;
}

sw_plan sw_concat_portable_plan(const sw_concat_params *p) {
  return sw_work(sw_product(&p->out.shape, 0, p->dim), sw_elements(&p->out) / 16);
}

void sw_concat_portable(const sw_concat_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t rank = p->out.shape.count,
                pitch = sw_product(&p->out.shape, p->dim, rank) * p->out.element_bytes;
  int8_t *out = p->out.data;
  (void)scratch;
  for (int32_t i = 0; i < p->parts.count; ++i) {
    const int8_t *part = p->parts.at[i].data;
    const int32_t bytes = sw_product(&p->parts.at[i].shape, p->dim, rank) * p->out.element_bytes;
    for (int32_t item = begin; item < end && bytes; ++item)
      memcpy(out + item * pitch, part + item * bytes, (size_t)bytes);
    out += bytes;
  }
}

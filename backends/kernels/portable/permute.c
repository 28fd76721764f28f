/* An item is one element of the result. */
#include "sw_permute.h"

const char *sw_permute_check(const sw_permute_params *p, sw_ints *shape) {
  uint32_t seen = 0;
  shape->count = p->x.shape.count;
  SW_REQUIRE(sw_all_from(&p->dims, shape->count, 0), "dims must name each axis once");
  for (int32_t i = 0; i < shape->count; ++i) {
    const int32_t axis = p->dims.at[i];
    SW_REQUIRE(axis < shape->count && !(seen >> axis & 1), "dims must name each axis once");
    seen |= 1u << axis;
    shape->at[i] = p->x.shape.at[axis];
  }
  SW_REQUIRE(p->x.element_bytes == p->out.element_bytes, "the result must have the input's type");
  return NULL;
}

sw_plan sw_permute_portable_plan(const sw_permute_params *p) {
  return sw_work(sw_elements(&p->out), sw_elements(&p->out));
}

/* Inlined with a constant size, each copy is one move. */
static inline void copy_strided(char *out, const char *x, int32_t count, int32_t stride,
                                int32_t bytes) {
  for (int32_t i = 0; i < count; ++i)
    memcpy(out + i * bytes, x + i * stride * bytes, (size_t)bytes);
}

/* Typed, since where words must be aligned a copy of two bytes would be a call. */
static void copy_halfwords(int16_t *out, const int16_t *x, int32_t count, int32_t stride) {
  for (int32_t i = 0; i < count; ++i)
    out[i] = x[i * stride];
}

void sw_permute_portable(const sw_permute_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t bytes = p->x.element_bytes;
  sw_walk walk;
  (void)scratch;
  sw_permute_walk(&walk, p);
  for (sw_walk_seek(&walk, begin); begin < end; sw_walk_next_row(&walk)) {
    const int32_t count = sw_walk_row(&walk, end - begin), stride = walk.stride[0][0];
    const char *x = (const char *)p->x.data + walk.offset[0] * bytes;
    char *out = (char *)p->out.data + begin * bytes;
    if (stride == 1)
      memcpy(out, x, (size_t)(count * bytes));
    else if (bytes == 1)
      copy_strided(out, x, count, stride, 1);
    else if (bytes == 2)
      copy_halfwords((int16_t *)out, (const int16_t *)x, count, stride);
    else if (bytes == 4)
      copy_strided(out, x, count, stride, 4);
    else
      copy_strided(out, x, count, stride, bytes);
    begin += count;
  }
}

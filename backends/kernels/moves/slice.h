/* An item is one index of the axes before `dim`. */
#include "sw_ops.h"

sw_plan SW_PLAN(const sw_slice_params *p) {
  return sw_work(sw_product(&p->out.shape, 0, p->dim), sw_elements(&p->out) / 16);
}

void SW_KERNEL(const sw_slice_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t unit = p->x.element_bytes, size = p->x.shape.at[p->dim];
  const int32_t cell = sw_product(&p->x.shape, p->dim + 1, p->x.shape.count) * unit;
  const int32_t kept = p->out.shape.at[p->dim];
  const int32_t first = p->start < 0 ? sw_max(p->start + size, 0) : p->start;
  const uint8_t *from = (const uint8_t *)p->x.data + (begin * size + first) * cell;
  uint8_t *to = (uint8_t *)p->out.data + begin * kept * cell;
  (void)scratch;
  if (p->step == 1 || kept == 1)
    sw_copy_rows(to, from, kept * cell, size * cell, end - begin, kept * cell, unit);
  else
    for (; begin < end; ++begin, to += kept * cell, from += size * cell)
      sw_copy_rows(to, from, cell, p->step * cell, kept, cell, unit);
}

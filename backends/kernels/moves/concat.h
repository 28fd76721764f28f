/* An item is one index of the axes before `dim`: one row of each part. */
#include "sw_ops.h"

/* So much of the result stays in the cache while the parts take turns. */
enum { BAND_OF_ROWS = 16384 };

sw_plan SW_PLAN(const sw_concat_params *p) {
  const int32_t rows = sw_product(&p->out.shape, 0, p->dim);
  return sw_work(rows, sw_elements(&p->out) / 16 + (int64_t)rows * p->parts.count / 4);
}

void SW_KERNEL(const sw_concat_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t rank = p->out.shape.count, unit = p->out.element_bytes;
  const int32_t pitch = sw_product(&p->out.shape, p->dim, rank) * unit;
  (void)scratch;
  for (int32_t rows; begin < end; begin += rows) {
    uint8_t *to = (uint8_t *)p->out.data + begin * pitch;
    rows = sw_min(end - begin, BAND_OF_ROWS / pitch + 1);
    for (const sw_tensor *part = p->parts.at; part < p->parts.at + p->parts.count; ++part) {
      const int32_t bytes = sw_product(&part->shape, p->dim, rank) * unit;
      if (bytes)
        sw_copy_columns(to, (uint8_t *)part->data + begin * bytes, pitch, bytes, rows, bytes, unit);
      to += bytes;
    }
  }
}

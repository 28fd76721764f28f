/* An item is a row of sw_remap.h. Rows that follow one another in the input too move together. */
#include "sw_pad.h"

sw_plan SW_PLAN(const sw_pad_params *p) { return sw_remap_plan(&p->out, sw_pad_inner_axis(p)); }

/* The input's row for an item, or -1 for padding. It lowers `rows` to those that follow suit. */
SW_FOLDED int32_t source_row(const sw_pad_params *p, int32_t inner, int32_t item, int32_t *rows) {
  int32_t row = 0, pitch = 1, is_filled = 0;
  for (int32_t axis = inner - 1; axis >= 0; --axis) {
    const int32_t size = p->out.shape.at[axis], index = item % size;
    int32_t run = 1;
    const int32_t source = sw_pad_source(p, axis, index, &run);
    if (axis == inner - 1)
      *rows = sw_min(*rows, sw_min(run, size - index));
    is_filled |= source < 0;
    row += source * pitch, pitch *= p->x.shape.at[axis], item /= size;
  }
  return is_filled ? -1 : row;
}

void SW_KERNEL(const sw_pad_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t inner = sw_pad_inner_axis(p), unit = p->x.element_bytes;
  const int32_t cell = sw_product(&p->x.shape, inner + 1, p->x.shape.count) * unit;
  const int32_t size = p->out.shape.at[inner], from_pitch = p->x.shape.at[inner] * cell;
  (void)scratch;
  for (int32_t rows; begin < end; begin += rows) {
    rows = end - begin;
    const int32_t row = source_row(p, inner, begin, &rows);
    for (int32_t index = 0, run; index < size; index += run) {
      uint8_t *const to = (uint8_t *)p->out.data + (begin * size + index) * cell;
      run = row < 0 ? size : 1;
      const int32_t source = row < 0 ? -1 : sw_pad_source(p, inner, index, &run);
      run = sw_min(run, size - index);
      if (source < 0)
        sw_fill_rows(to, size * cell, rows, run * cell, p->value, unit);
      else
        sw_copy_columns(to, (const uint8_t *)p->x.data + row * from_pitch + source * cell,
                        size * cell, from_pitch, rows, run * cell, unit);
    }
  }
}

/* Nearest-neighbour resizing, on the primitives of sw_moves.h. It goes through strips of columns,
 * whose places in an input row are worked out once. A row that repeats the one above is a copy. */
#include "sw_resize.h"

enum { SW_NEAREST_STRIP = 128 };

SW_FOLDED void sw_gather_pixels(uint8_t *to, const uint8_t *row, const int32_t *offsets,
                                int32_t count, int32_t bytes, int32_t unit) {
  SW_ROLLED
  for (const int32_t *const end = offsets + count; offsets != end; to += bytes)
    if (unit)
      sw_copy_rows(to, row + *offsets++, 0, 0, 1, bytes, unit);
    else
      sw_copy_run(to, row + *offsets++, bytes);
}

/* A pixel of a few bytes would cost more in the set-up of a run than in its copy. */
SW_SHARED void sw_gather_row(uint8_t *to, const uint8_t *row, const int32_t *offsets, int32_t count,
                             int32_t bytes) {
  if (bytes > 4)
    sw_gather_pixels(to, row, offsets, count, bytes, 0);
  else if (bytes == 4)
    sw_gather_pixels(to, row, offsets, count, 4, 4);
  else if (bytes == 3)
    sw_gather_pixels(to, row, offsets, count, 3, 1);
  else if (bytes == 2)
    sw_gather_pixels(to, row, offsets, count, 2, 2);
  else
    sw_gather_pixels(to, row, offsets, count, 1, 1);
}

sw_plan SW_PLAN(const sw_resize_params *p) { return sw_resize_plan(p, p->mode < SW_LINEAR); }

void SW_KERNEL(const sw_resize_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_resize_axis w = sw_resize_axis_of(p, 0), h = sw_resize_axis_of(p, 1),
                       d = sw_resize_axis_of(p, 2);
  const int32_t pixel = sw_last_size(&p->x) * p->x.element_bytes, pitch = w.outputs * pixel;
  int32_t offsets[SW_NEAREST_STRIP];
  (void)scratch;
  for (int32_t left = 0; left < w.outputs; left += SW_NEAREST_STRIP) {
    const int32_t count = sw_min(w.outputs - left, SW_NEAREST_STRIP);
    SW_ROLLED
    for (int32_t i = 0; i < count; ++i)
      offsets[i] = sw_resize_nearest_input(&w, left + i) * pixel;
    uint8_t *to = (uint8_t *)p->out.data + begin * pitch + left * pixel;
    for (int32_t item = begin, above = -1; item < end;) {
      const int32_t plane = item / h.outputs;
      const int32_t source =
          plane / d.outputs * d.size + sw_resize_nearest_input(&d, plane % d.outputs);
      for (int32_t y = item % h.outputs; y < h.outputs && item < end; ++y, ++item, to += pitch) {
        const int32_t row = source * h.size + sw_resize_nearest_input(&h, y);
        if (row == above)
          sw_copy_run(to, to - pitch, count * pixel);
        else
          sw_gather_row(to, (const uint8_t *)p->x.data + row * w.size * pixel, offsets, count,
                        pixel);
        above = row;
      }
    }
  }
}

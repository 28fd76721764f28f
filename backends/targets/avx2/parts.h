/* How a layer's items cover its result: a grid of rows by panels of channels.
 *
 * Mostly a range of items is a range of rows, so a thread reads what it wrote in the layer before.
 * Where the weights are the larger part, it is a range of panels. */
#ifndef SW_X86_PARTS_H
#define SW_X86_PARTS_H

#include "sw_conv.h"

/* With this many along the first axis, items need not divide the second. */
#define ENOUGH_ITEMS 24

typedef struct {
  int32_t rows, panels, by_panels;
} sw_grid;

/* Its rows and its panels, each as a first and an end. */
typedef struct {
  int32_t row, row_end, panel, panel_end;
} sw_part;

static inline int sw_has_more_weights(const sw_conv_shape *s) {
  const int64_t pixels = (int64_t)s->batch * s->d.out * s->h.out * s->w.out;
  return pixels < 16 || (int64_t)s->group_out * s->taps > 8 * pixels;
}

static inline int32_t sw_grid_items(sw_grid g) {
  const int32_t outer = g.by_panels ? g.panels : g.rows;
  return outer >= ENOUGH_ITEMS ? outer : g.rows * g.panels;
}

/* For a grid whose rows each have `height` of the result's. */
static inline sw_order sw_grid_order(sw_grid g, const sw_conv_shape *s, int32_t height) {
  const int is_even = s->h.out % height == 0 || s->batch * s->d.out == 1;
  const sw_order order = {sw_grid_items(g) / g.rows,
                          is_even && !g.by_panels ? sw_min(height, s->h.out) * s->w.out : 0};
  return order;
}

/* The largest rectangle that starts at item `begin`, which it moves past it. */
static inline sw_part sw_next_part(sw_grid g, int32_t *begin, int32_t end) {
  const int32_t outer = g.by_panels ? g.panels : g.rows, inner = g.by_panels ? g.rows : g.panels;
  const int32_t each = outer >= ENOUGH_ITEMS ? 1 : inner;
  const int32_t line = *begin / each, first = *begin % each,
                lines = first ? 0 : (end - *begin) / each;
  const int32_t count = lines ? lines * each : sw_min(each - first, end - *begin);
  const int32_t line_end = line + sw_max(lines, 1), last = lines ? inner : first + count;
  const sw_part by_rows = {line, line_end, first, last}, by_panels = {first, last, line, line_end};
  *begin += count;
  return g.by_panels ? by_panels : by_rows;
}

/* The rows of the band that starts at a part's `row`: at most `most`, as even as they can be, and
 * within one plane of `height` rows. */
static inline int32_t sw_band_rows(const sw_part *part, int32_t height, int32_t most) {
  const int32_t left = sw_min(part->row_end - part->row, height - part->row % height);
  return left <= most ? left : sw_ceil_div(left, sw_ceil_div(left, most));
}

#endif

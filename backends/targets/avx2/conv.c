/* Any convolution but a depthwise one. A band of its input is padded into scratch, with no im2col,
 * and each panel of channels then goes over it in tiles. */
#define TAKES_INT16 1
#include "blocks.h"
#include "parts.h"

/* A band's input and output should about fill the first-level cache. */
#define BAND_BYTES 24576
/* Below this many pixels, the weights are streamed too often. */
#define BAND_PIXELS 128

typedef struct {
  /* A band's most output rows. Of its padded input: the rows of a plane, and a row's pixels. */
  int32_t rows, in_rows, width;
  /* Where scratch holds each part. The band comes first. */
  int64_t shuffled_at, pixels_at, places_at, steps_at, runs_at, bytes;
} bands;

static bands bands_of(const sw_conv_params *p, const sw_conv_shape *s, const sw_panels *a) {
  bands b;
  b.width = (int32_t)sw_conv_reach(&s->w, s->w.out);
  const int64_t row = (int64_t)b.width * s->group_in * p->x.element_bytes * s->d.taps;
  const int64_t out_row = (int64_t)s->w.out * s->group_out * p->x.element_bytes;
  /* Bands overlap by the filter's height, so they are at least that tall. */
  const int32_t least =
      sw_max(sw_ceil_div(BAND_PIXELS, s->w.out), (int32_t)sw_conv_reach(&s->h, 1) / s->h.stride);
  b.rows = sw_min(sw_max((int32_t)(BAND_BYTES / (row * s->h.stride + out_row)), least), s->h.out);
  b.in_rows = (int32_t)sw_conv_reach(&s->h, b.rows);
  b.shuffled_at = sw_aligned(row * b.in_rows + BAND_SLACK);
  b.pixels_at = b.shuffled_at + sw_shuffled_bytes(a);
  b.places_at = b.pixels_at + 4LL * b.rows * s->w.out;
  b.steps_at = b.places_at + 4LL * b.rows * s->w.out;
  b.runs_at = b.steps_at + 4LL * a->runs.count * a->runs.steps;
  b.bytes = b.runs_at + 4LL * a->runs.count;
  return b;
}

/* What all of a call's panels share. */
typedef struct {
  sw_range range;
  sw_band in;
  /* The first result of the panel in hand. */
  char *out;
  /* Of a band's results, in bytes. */
  int32_t *places;
} job;

static void fill_tables(job *j, const sw_phased *l, const bands *b) {
  const sw_conv_shape *const s = &l->s;
  const sw_runs runs = j->in.a.runs;
  const int32_t pixel = s->group_in * j->range.element_bytes, row = b->width * pixel;
  const int32_t out_pixel = s->out_channels * j->range.element_bytes, width = s->w.out,
                rows = sw_min(b->rows, s->h.out);
  /* Unsigned, since a step that is never taken may be too long. */
  const uint32_t down = (uint32_t)s->h.stride * row, across = (uint32_t)s->w.stride * pixel;
  const uint32_t out_down = (uint32_t)l->down * l->w.out * out_pixel,
                 out_across = (uint32_t)l->across * out_pixel;
  int32_t *restrict const pixels = j->in.pixels, *restrict const places = j->places;
  if (width == 1)
    for (int32_t h = 0; h < rows; ++h)
      pixels[h] = (int32_t)(h * down), places[h] = (int32_t)(h * out_down);
  else
    for (int32_t h = 0; h < rows; ++h)
      for (int32_t w = 0; w < width; ++w) {
        pixels[h * width + w] = (int32_t)(h * down + w * across);
        places[h * width + w] = (int32_t)(h * out_down + w * out_across);
      }
  for (int32_t d = 0, run = 0; d < s->d.taps; ++d)
    for (int32_t h = 0; h < s->h.taps; h += s->w.taps < runs.taps ? runs.taps : 1)
      for (int32_t w = 0; w < s->w.taps; w += runs.taps, ++run) {
        const int32_t offset =
            (d * b->in_rows + h * s->h.dilation) * row + w * s->w.dilation * pixel;
        j->in.runs[run] = offset;
        for (int32_t step = 0; step < runs.steps; ++step)
          j->in.steps[run * runs.steps + step] = offset + 4 * step;
      }
}

static void finish_block(const void *layer, const sw_panel *panel, int32_t later, sw_vector *sums,
                         int32_t done, int32_t count) {
  const job *j = layer;
  sw_finish(&j->range, &panel->output, sums, j->places + done, count, j->out + later * PANEL);
}

static sw_grid grid_of(const sw_conv_shape *s, const sw_panels *a) {
  const sw_grid grid = {s->batch * s->d.out * s->h.out, s->groups * a->count,
                        sw_has_more_weights(s)};
  return grid;
}

/* One phase's share of a part, whose planes are `height` rows of the largest phase. */
static void run_part(const sw_conv_params *p, const sw_phased *l, const bands *b, sw_part part,
                     int32_t height, const char *panels, job *j) {
  const sw_conv_shape *const s = &l->s;
  const sw_panels *const a = &j->in.a;
  const ptrdiff_t plane_bytes = (ptrdiff_t)b->in_rows * b->width * s->group_in * p->x.element_bytes;
  for (int32_t taken; part.row < part.row_end; part.row += taken) {
    taken = sw_band_rows(&part, height, b->rows);
    const int32_t plane = part.row / height, top = part.row % height,
                  rows = sw_min(taken, s->h.out - top);
    for (int32_t i = part.panel; rows > 0 && i < part.panel_end;) {
      const int32_t group = i / a->count, first = i % a->count * a->channels;
      for (int32_t d = 0; (i == part.panel || first == 0) && d < s->d.taps; ++d)
        sw_pad_rows(p, s, sw_input_plane(p, s, plane, d), group, top * s->h.stride,
                    (int32_t)sw_conv_reach(&s->h, rows), b->width, a->form == QUADS ? RAISED : 0,
                    j->in.values + d * plane_bytes);
      const int32_t pixel = (plane * l->h.out + top * l->down + l->row) * l->w.out + l->column;
      j->out = sw_values_at(&p->out, pixel * s->out_channels + group * s->group_out + first).data;
      i += run_panels(&j->in, sw_panel_after(a, panels, i), part.panel_end - i, rows * s->w.out, j);
    }
  }
}

void SW_KERNEL(const sw_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *memory) {
  char *const scratch = memory;
  sw_phased l;
  job j;
  sw_select_phase(p, 0, &l);
  j.range = (sw_range)SW_RANGE_OF(p), j.in.a = sw_panels_of(p, &l.s);
  const bands b = bands_of(p, &l.s, &j.in.a);
  const sw_grid grid = grid_of(&l.s, &j.in.a);
  const int32_t height = l.s.h.out;
  j.in.values = scratch, j.in.shuffled = scratch + b.shuffled_at;
  j.in.pixels = (int32_t *)(scratch + b.pixels_at), j.places = (int32_t *)(scratch + b.places_at);
  j.in.steps = (int32_t *)(scratch + b.steps_at), j.in.runs = (int32_t *)(scratch + b.runs_at);
  for (int32_t phase = 0; phase < l.down * l.across; ++phase) {
    if (phase)
      sw_select_phase(p, phase, &l);
    fill_tables(&j, &l, &b);
    for (int32_t item = begin; l.s.w.out && item < end;)
      run_part(p, &l, &b, sw_next_part(grid, &item, end), height,
               (const char *)cached + phase * j.in.a.bytes * grid.panels, &j);
  }
}

int64_t SW_CACHE(const sw_conv_params *p, void *memory) { return sw_pack_panels(p, memory); }

sw_order SW_ORDER(const sw_conv_params *p) {
  const sw_conv_shape whole = sw_conv_shape_of(p);
  sw_phased l;
  sw_select_phase(p, 0, &l);
  const sw_panels a = sw_panels_of(p, &l.s);
  return sw_grid_order(grid_of(&l.s, &a), &whole, l.down);
}

sw_plan SW_PLAN(const sw_conv_params *p) {
  sw_phased l;
  sw_select_phase(p, 0, &l);
  const sw_conv_shape *const s = &l.s;
  const sw_panels a = sw_panels_of(p, s);
  const int64_t steps = (int64_t)a.runs.count * a.runs.steps;
  if (s->depthwise || !sw_has_form(p, steps))
    return sw_decline();
  const sw_plan plan = {sw_grid_items(grid_of(s, &a)), sw_layer_cost(p, a.form, steps),
                        bands_of(p, s, &a).bytes};
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

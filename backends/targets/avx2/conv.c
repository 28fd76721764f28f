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
  /* The most output rows in a band. Of its padded input: the rows of a plane, and a row's pixels.
   */
  int32_t rows, in_rows, width;
  /* Where scratch holds each part. The band comes first. */
  int64_t shuffled_at, pixels_at, steps_at, runs_at, bytes;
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
  b.steps_at = b.pixels_at + 4LL * b.rows * s->w.out;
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
  /* Of a block's results. */
  int32_t places[BLOCK_TILES * MOST_TILE_ROWS], pitch;
} job;

static void fill_tables(job *j, const sw_conv_shape *s, const bands *b) {
  const int32_t pixel = s->group_in * j->range.element_bytes, row = b->width * pixel;
  const int32_t down = s->h.stride * row, across = s->w.stride * pixel, width = s->w.out;
  const int32_t rows = b->rows, steps = j->in.a.runs.steps;
  if (width == 1)
    for (int32_t h = 0; h < rows; ++h)
      j->in.pixels[h] = h * down;
  else
    for (int32_t h = 0; h < rows; ++h)
      for (int32_t w = 0; w < width; ++w)
        j->in.pixels[h * width + w] = h * down + w * across;
  for (int32_t run = 0, tap = 0; run < j->in.a.runs.count; ++run, tap += j->in.a.runs.taps) {
    const int32_t w = tap % s->w.taps, h = tap / s->w.taps % s->h.taps,
                  d = tap / s->w.taps / s->h.taps;
    const int32_t offset = j->in.runs[run] =
        (d * b->in_rows + h * s->h.dilation) * row + w * s->w.dilation * pixel;
    for (int32_t step = 0; step < steps; ++step)
      j->in.steps[run * steps + step] = offset + 4 * step;
  }
  j->pitch = s->out_channels * j->range.element_bytes;
  /* Unsigned, since the last may lie past a small result. */
  for (uint32_t i = 0; i < BLOCK_TILES * MOST_TILE_ROWS; ++i)
    j->places[i] = (int32_t)(i * (uint32_t)j->pitch);
}

static void finish_block(const void *layer, const sw_panel *panel, sw_vector *sums, int32_t done,
                         int32_t count) {
  const job *j = layer;
  sw_finish(&j->range, &panel->output, sums, j->places, count, j->out + done * j->pitch);
}

static sw_grid grid_of(const sw_conv_shape *s, const sw_panels *a) {
  const sw_grid grid = {s->batch * s->d.out * s->h.out, s->groups * a->count,
                        sw_has_more_weights(s)};
  return grid;
}

void SW_KERNEL(const sw_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *memory) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  char *const scratch = memory;
  job j;
  j.range = (sw_range)SW_RANGE_OF(p), j.in.a = sw_panels_of(p, s);
  const bands b = bands_of(p, s, &j.in.a);
  const ptrdiff_t plane_bytes = (ptrdiff_t)b.in_rows * b.width * s->group_in * p->x.element_bytes;
  j.in.values = scratch, j.in.shuffled = scratch + b.shuffled_at,
  j.in.pixels = (int32_t *)(scratch + b.pixels_at);
  j.in.steps = (int32_t *)(scratch + b.steps_at), j.in.runs = (int32_t *)(scratch + b.runs_at);
  fill_tables(&j, s, &b);
  while (begin < end) {
    sw_part part = sw_next_part(grid_of(s, &j.in.a), &begin, end);
    for (int32_t rows; part.row < part.row_end; part.row += rows) {
      rows = sw_band_rows(&part, s->h.out, b.rows);
      for (int32_t i = part.panel; i < part.panel_end; ++i) {
        const int32_t group = i / j.in.a.count, first = i % j.in.a.count * j.in.a.channels;
        for (int32_t d = 0; (i == part.panel || first == 0) && d < s->d.taps; ++d)
          sw_pad_rows(p, s, sw_input_plane(p, s, part.row / s->h.out, d), group,
                      part.row % s->h.out * s->h.stride, (int32_t)sw_conv_reach(&s->h, rows),
                      b.width, j.in.a.form == QUADS ? RAISED : 0, j.in.values + d * plane_bytes);
        const int32_t result = part.row * s->w.out * s->out_channels + group * s->group_out + first;
        j.out = sw_values_at(&p->out, result).data;
        run_panel(&j.in, (const sw_panel *)((const char *)cached + i * j.in.a.bytes),
                  rows * s->w.out, i + 1 == part.panel_end, &j);
      }
    }
  }
}

int64_t SW_CACHE(const sw_conv_params *p, void *memory) { return sw_pack_panels(p, memory); }

sw_plan SW_PLAN(const sw_conv_params *p) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const sw_panels a = sw_panels_of(p, s);
  const int64_t steps = (int64_t)a.runs.count * a.runs.steps;
  if (s->depthwise || !sw_has_form(p, steps))
    return sw_decline();
  const sw_plan plan = {sw_grid_items(grid_of(s, &a)), sw_layer_cost(p, a.form, steps),
                        bands_of(p, s, &a).bytes};
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

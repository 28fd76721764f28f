/* Any convolution but a depthwise one. A band of its input is padded into scratch, with no im2col,
 * and each panel of channels then goes over it in tiles. */
#include "panels.h"
#include "parts.h"

/* A band's input and output should about fill the first-level cache. */
#define BAND_BYTES 24576
/* Below this many pixels, the weights are streamed too often. */
#define BAND_PIXELS 128
/* Between output stages, in tiles. */
#define BLOCK_TILES 8
/* Shuffled values should stay in the first-level cache too. */
#define SHUFFLED_BYTES 8192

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
  b.pixels_at = b.shuffled_at + (a->most_pieces ? SHUFFLED_BYTES + (int64_t)MOST_TILE_ROWS *
                                                                       VECTOR_BYTES * a->most_pieces
                                                : 0);
  b.steps_at = b.pixels_at + 4LL * b.rows * s->w.out;
  b.runs_at = b.steps_at + 4LL * a->runs.count * a->runs.steps;
  b.bytes = b.runs_at + 4LL * a->runs.count;
  return b;
}

/* What all of a call's panels share. The tables have offsets in bytes. */
typedef struct {
  sw_range range;
  sw_panels a;
  char *band, *shuffled;
  int32_t *pixels, *steps, *runs;
  /* Of a block's results. */
  int32_t places[BLOCK_TILES * MOST_TILE_ROWS], pitch;
} job;

static void fill_tables(job *j, const sw_conv_shape *s, const bands *b) {
  const int32_t pixel = s->group_in * j->range.element_bytes, row = b->width * pixel;
  const int32_t down = s->h.stride * row, across = s->w.stride * pixel, width = s->w.out;
  const int32_t rows = b->rows, steps = j->a.runs.steps;
  if (width == 1)
    for (int32_t h = 0; h < rows; ++h)
      j->pixels[h] = h * down;
  else
    for (int32_t h = 0; h < rows; ++h)
      for (int32_t w = 0; w < width; ++w)
        j->pixels[h * width + w] = h * down + w * across;
  for (int32_t run = 0, tap = 0; run < j->a.runs.count; ++run, tap += j->a.runs.taps) {
    const int32_t w = tap % s->w.taps, h = tap / s->w.taps % s->h.taps,
                  d = tap / s->w.taps / s->h.taps;
    const int32_t offset = j->runs[run] =
        (d * b->in_rows + h * s->h.dilation) * row + w * s->w.dilation * pixel;
    for (int32_t step = 0; step < steps; ++step)
      j->steps[run * steps + step] = offset + 4 * step;
  }
  j->pitch = s->out_channels * j->range.element_bytes;
  /* Unsigned, since the last may lie past a small result. */
  for (uint32_t i = 0; i < BLOCK_TILES * MOST_TILE_ROWS; ++i)
    j->places[i] = (int32_t)(i * (uint32_t)j->pitch);
}

typedef void tiles_function(sw_tiling *t, int32_t count);

#define TILES(form, vectors)                                                                       \
  static void tiles_##form##_##vectors(sw_tiling *shared, int32_t count) {                         \
    sw_tiling t = *shared;                                                                         \
    t.row_pitch = vectors == 3 ? 4 : vectors, t.vector_pitch = 1;                                  \
    if (vectors * (form == SPLIT ? 2 : 1) <= PANEL_VECTORS && (form != MASKED || !HAS_VNNI))       \
      sw_tiles(&t, count, vectors, form, DENSE);                                                   \
    shared->ahead = t.ahead;                                                                       \
  }
TILES(PAIRS, 1)
TILES(PAIRS, 2)
TILES(PAIRS, 3)
TILES(PAIRS, 4)
TILES(QUADS, 1) TILES(QUADS, 2) TILES(QUADS, 3) TILES(QUADS, 4) TILES(SPLIT, 1) TILES(SPLIT, 2)
    TILES(MASKED, 1) TILES(MASKED, 2)

        static tiles_function *const TILES_OF[][4] = {
            [PAIRS] = {tiles_PAIRS_1, tiles_PAIRS_2, tiles_PAIRS_3, tiles_PAIRS_4},
            [SPLIT] = {tiles_SPLIT_1, tiles_SPLIT_2},
            [QUADS] = {tiles_QUADS_1, tiles_QUADS_2, tiles_QUADS_3, tiles_QUADS_4},
            [MASKED] = {tiles_MASKED_1, tiles_MASKED_2}};

/* Some pixels' values in the order of a matched panel, with each pixel's pieces side by side. */
static void shuffle(const job *j, const sw_panel *panel, const int32_t *pixels, int32_t count) {
  const sw_piece *const pieces = (const sw_piece *)((const char *)panel + j->a.pieces_at);
  const ptrdiff_t pitch = panel->piece_count;
  for (ptrdiff_t i = 0; i < pitch; ++i) {
    const sw_vector order = pieces[i].order, flips = pieces[i].flips;
    const char *const x = j->band + j->runs[pieces[i].run] + pieces[i].offset;
    sw_vector *to = (sw_vector *)j->shuffled + i;
    _Pragma("GCC unroll 5") for (int32_t r = 0; r < count; ++r, to += pitch) *to =
        VEC(shuffle_epi8)(sw_load(x + pixels[r]), order) ^ flips;
  }
}

/* One panel over the `total` pixels of a band. */
static void run_panel(const job *j, const sw_panel *panel, int32_t total, int is_last, char *out) {
  const int is_matched = !HAS_VNNI && panel->piece_count;
  const sw_form form = is_matched ? QUADS : j->a.form;
  const int32_t rows = sw_tile_rows(form, panel->vectors);
  int32_t block = BLOCK_TILES * rows, shuffled_rows[BLOCK_TILES * MOST_TILE_ROWS];
  sw_vector sums[BLOCK_TILES * (PANEL_VECTORS * 6) + OUTPUT_SLACK];
  sw_tiling t = {
      j->band,          NULL, j->steps, panel->step_count, panel->bias, panel->weights, sums, 0, 0,
      (uintptr_t)panel, 0};
  if (!is_last) {
    t.ahead += (uintptr_t)j->a.bytes;
    t.ahead_bytes = (uintptr_t)sw_min(
        64, sw_ceil_div(panel->vectors * sw_step_vectors(form) * VECTOR_BYTES * rows, total));
  }
  if (is_matched) {
    const int32_t pitch = panel->piece_count * VECTOR_BYTES;
    block = rows * sw_min(BLOCK_TILES, 1 + SHUFFLED_BYTES / pitch / rows);
    for (int32_t r = 0; r < block; ++r)
      shuffled_rows[r] = r * pitch;
    t.x = j->shuffled, t.steps = (const int32_t *)((const char *)panel + j->a.steps_at);
  }
  for (int32_t done = 0; done < total; done += block) {
    const int32_t count = sw_min(total - done, block);
    if (is_matched)
      shuffle(j, panel, j->pixels + done, count);
    t.rows = is_matched ? shuffled_rows : j->pixels + done;
    TILES_OF[form][panel->vectors - 1](&t, count);
    sw_finish(&j->range, &panel->output, sums, j->places, count, out + done * j->pitch);
  }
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
  j.range = (sw_range)SW_RANGE_OF(p), j.a = sw_panels_of(p, s);
  const bands b = bands_of(p, s, &j.a);
  const ptrdiff_t plane_bytes = (ptrdiff_t)b.in_rows * b.width * s->group_in * p->x.element_bytes;
  j.band = scratch, j.shuffled = scratch + b.shuffled_at,
  j.pixels = (int32_t *)(scratch + b.pixels_at);
  j.steps = (int32_t *)(scratch + b.steps_at), j.runs = (int32_t *)(scratch + b.runs_at);
  fill_tables(&j, s, &b);
  while (begin < end) {
    sw_part part = sw_next_part(grid_of(s, &j.a), &begin, end);
    for (int32_t rows; part.row < part.row_end; part.row += rows) {
      rows = sw_band_rows(&part, s->h.out, b.rows);
      for (int32_t i = part.panel; i < part.panel_end; ++i) {
        const int32_t group = i / j.a.count, first = i % j.a.count * j.a.channels;
        for (int32_t d = 0; (i == part.panel || first == 0) && d < s->d.taps; ++d)
          sw_pad_rows(p, s, sw_input_plane(p, s, part.row / s->h.out, d), group,
                      part.row % s->h.out * s->h.stride, (int32_t)sw_conv_reach(&s->h, rows),
                      b.width, j.a.form == QUADS ? RAISED : 0, j.band + d * plane_bytes);
        const int32_t result = part.row * s->w.out * s->out_channels + group * s->group_out + first;
        run_panel(&j, (const sw_panel *)((const char *)cached + i * j.a.bytes), rows * s->w.out,
                  i + 1 == part.panel_end, sw_values_at(&p->out, result).data);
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

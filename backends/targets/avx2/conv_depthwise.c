/* Any depthwise convolution, a vector's bytes of channels at a time.
 *
 * Four rows of int8, or two of int16, are interleaved into a line, so that a lane holds that many
 * of a channel's taps. Where a filter leaves room in its lines, they serve two rows of the result,
 * each with its own weights. The rows that share lines are a window. */
#include "band.h"
#include "output.h"
#include "parts.h"

/* A band's lines should leave room in the first-level cache for its sums. */
#define LINES_BYTES 16384
/* Between output stages. */
#define BLOCK_PLACES 48

typedef struct {
  sw_output output;
  /* For each vector of channels: each row's bias, and then each step's weights for each row. */
  sw_vector vectors[];
} panel;

typedef struct {
  sw_conv_shape s;
  sw_form form;
  /* Rows in a line, output rows in a window, a window's lines in each plane, and a filter's steps.
   */
  int32_t depth, rows, lines, steps;
  /* Channels that are interleaved together. */
  int32_t slab;
  /* The vectors that a vector of channels has in the cache. */
  int64_t vectors, panel_bytes;
} layer;

static layer layer_of(const sw_conv_params *p) {
  layer l;
  sw_conv_shape *const s = &l.s;
  *s = sw_conv_shape_of(p);
  /* Each row of a filter that is one row tall is an image, whose height is its width. */
  if (p->kernel.count == 2 && s->h.taps == 1 && s->w.taps > 1 && s->h.stride == 1 &&
      s->h.input_dilation == 1 && !s->h.before && !p->after.at[0])
    s->batch *= s->h.in, s->h = s->w, s->w = s->d;
  l.form = sw_form_of(p), l.depth = sw_is_wide(&p->x) ? 2 : 4;
  l.rows = s->h.stride == 1 && s->h.dilation == 1 && s->h.taps % l.depth && l.form != SPLIT ? 2 : 1;
  l.lines = sw_ceil_div(s->h.taps, l.depth), l.steps = s->d.taps * l.lines * s->w.taps;
  l.slab = sw_min(l.depth * LANES, s->in_channels);
  l.vectors = l.rows * (sw_bias_vectors(l.form) + (int64_t)l.steps * sw_step_vectors(l.form));
  l.panel_bytes = (int64_t)sizeof(panel) + sw_ceil_div(l.slab, LANES) * l.vectors * VECTOR_BYTES;
  return l;
}

static void pack(const layer *l, const sw_filters *f, panel *to) {
  const sw_conv_shape *s = &l->s;
  const int32_t each = sw_step_vectors(l->form), biases = l->rows * sw_bias_vectors(l->form);
  sw_pack_output(f, &to->output);
  for (int32_t i = 0; i < l->steps * l->rows; ++i) {
    const int32_t row = i % l->rows, step = i / l->rows, w = step % s->w.taps,
                  line = step / s->w.taps;
    sw_column columns[4];
    for (int32_t k = 0; k < l->depth; ++k) {
      const int32_t h = line % l->lines * l->depth + k - row;
      sw_read_column(
          f, h < 0 || h >= s->h.taps ? -1 : (line / l->lines * s->h.taps + h) * s->w.taps + w,
          &columns[k]);
    }
    for (int32_t lane = 0; lane < f->count; lane += LANES) {
      sw_vector *const own = to->vectors + lane / LANES * l->vectors;
      if (step == 0)
        sw_pack_bias(f, lane, l->form, own + row);
      sw_pack_step(columns, NULL, lane, l->form, own + biases + i * each, own + row);
    }
  }
}

int64_t SW_CACHE(const sw_conv_params *p, void *memory) {
  const layer l = layer_of(p);
  const int32_t panels = sw_ceil_div(l.s.in_channels, l.slab);
  for (int32_t i = 0; memory && i < panels; ++i) {
    const sw_filters f = sw_filters_of(p, &l.s, 0, i * l.slab, l.slab);
    pack(&l, &f, (panel *)((char *)memory + i * l.panel_bytes));
  }
  return panels * l.panel_bytes;
}

typedef struct {
  /* Windows in a plane, and at most in a band. */
  int32_t down, windows;
  /* In lines: from one window to the next, from one of its lines to the next, and of a band's
   * plane. */
  int32_t window_pitch, line_pitch, lines;
  /* Of the padded input: a row's pixels, and the rows of a band's plane. */
  int32_t width, in_rows;
  /* The bytes of a line, and where scratch holds each part. The lines come first. */
  int64_t line, padded_at, tables_at, bytes;
} bands;

static int32_t lines_for(const layer *l, const bands *b, int32_t windows) {
  return (windows - 1) * b->window_pitch + (l->lines - 1) * b->line_pitch + 1;
}

static bands bands_of(const layer *l) {
  const sw_conv_shape *s = &l->s;
  const int32_t step = l->rows * s->h.stride;
  /* A window's later lines may be the first of later windows. */
  const int shares = s->h.dilation == 1 && l->depth % step == 0 && l->lines > 1;
  bands b;
  b.window_pitch = shares ? 1 : l->lines, b.line_pitch = shares ? l->depth / step : 1;
  b.width = (int32_t)sw_conv_reach(&s->w, s->w.out), b.line = 4LL * b.width * l->slab;
  b.down = sw_ceil_div(s->h.out, l->rows);
  const int32_t fitting = (int32_t)(LINES_BYTES / (b.line * s->d.taps * b.window_pitch));
  b.windows =
      sw_min(sw_max(fitting, sw_max((int32_t)(sw_conv_reach(&s->h, 1) - 1) / step, 1)), b.down);
  b.lines = lines_for(l, &b, b.windows),
  b.in_rows = (int32_t)sw_conv_reach(&s->h, b.windows * l->rows);
  b.padded_at = sw_aligned(b.line * b.lines * s->d.taps + 2 * BAND_SLACK);
  b.tables_at = b.padded_at + sw_aligned((int64_t)s->d.taps * b.in_rows * b.width * s->in_channels *
                                             (4 / l->depth) +
                                         BAND_SLACK);
  b.bytes = b.tables_at + 4 * (2LL * b.windows * s->w.out + l->steps + (int64_t)l->depth * b.lines);
  return b;
}

/* In bytes: where each window's pixels lie in the lines and in the result, where each step lies in
 * the lines, and where each line's rows lie in a plane of the padded input. */
typedef struct {
  int32_t *pixels, *places, *steps, *sources;
} tables;

static tables tables_of(const layer *l, const bands *b, int32_t pixel, int32_t *memory) {
  const sw_conv_shape *s = &l->s;
  const int32_t width = s->w.out, count = b->windows * width, line = (int32_t)b->line,
                column = 4 * l->slab;
  /* A stride that is never taken may be too long. */
  const int32_t across = width > 1 ? s->w.stride * column : 0, step = l->rows * s->h.stride;
  const tables t = {memory, memory + count, memory + 2 * count, memory + 2 * count + l->steps};
  for (int32_t i = 0; i < b->windows; ++i) {
    const int32_t first = i * b->window_pitch * line, place = i * l->rows * width * pixel;
    for (int32_t w = 0; w < width; ++w)
      t.pixels[i * width + w] = first + w * across, t.places[i * width + w] = place + w * pixel;
  }
  for (int32_t d = 0, i = 0; d < s->d.taps; ++d)
    for (int32_t h = 0; h < l->lines; ++h)
      for (int32_t w = 0; w < s->w.taps; ++w)
        t.steps[i++] = (d * b->lines + h * b->line_pitch) * line + w * s->w.dilation * column;
  for (int32_t i = 0, top = 0, within = 0; i < b->lines; ++i) {
    /* A row that no tap reads may be any. */
    for (int32_t k = 0; k < l->depth; ++k) {
      const int64_t row = top + (int64_t)(within * l->depth + k) * s->h.dilation;
      t.sources[i * l->depth + k] = row < b->in_rows ? (int32_t)row * b->width * pixel : 0;
    }
    if (++within == b->window_pitch)
      within = 0, top += step;
  }
  return t;
}

/* `lines` lines, each from `count` vectors that are `pitch` apart in its rows. */
SW_INLINE void interleave(const char *x, const int32_t *sources, int32_t lines, ptrdiff_t count,
                          ptrdiff_t pitch, char *to, ptrdiff_t line, int depth) {
  for (; lines; --lines, sources += depth, to += line) {
    const char *rows[4];
    UNROLLED for (int k = 0; k < depth; ++k) rows[k] = x + sources[k];
    for (ptrdiff_t i = 0; i < count; ++i) {
      sw_vector v[4], parts[4];
      UNROLLED for (int k = 0; k < depth; ++k) v[k] =
          sw_before_unpacking(sw_load(rows[k] + i * pitch), depth);
      if (depth == 2) {
        parts[0] = VEC(unpacklo_epi16)(v[0], v[1]), parts[1] = VEC(unpackhi_epi16)(v[0], v[1]);
      } else {
        const sw_vector a = VEC(unpacklo_epi8)(v[0], v[1]), b = VEC(unpackhi_epi8)(v[0], v[1]);
        const sw_vector c = VEC(unpacklo_epi8)(v[2], v[3]), d = VEC(unpackhi_epi8)(v[2], v[3]);
        parts[0] = VEC(unpacklo_epi16)(a, c), parts[1] = VEC(unpackhi_epi16)(a, c);
        parts[2] = VEC(unpacklo_epi16)(b, d), parts[3] = VEC(unpackhi_epi16)(b, d);
      }
      sw_store_unpacked(to + i * depth * VECTOR_BYTES, parts, depth);
    }
  }
}

/* The lines of one slab. With few channels, a vector holds several pixels. */
static __attribute__((noinline)) void fill_lines(const layer *l, const bands *b, const tables *t,
                                                 int32_t windows, const char *x, char *to) {
  const ptrdiff_t pixel = l->s.in_channels * (4 / l->depth), row = b->width * pixel;
  const ptrdiff_t pitch = pixel < VECTOR_BYTES ? VECTOR_BYTES : pixel,
                  count = (row + pitch - 1) / pitch;
  for (int32_t d = 0; d < l->s.d.taps; ++d, x += b->in_rows * row, to += b->lines * b->line) {
    if (l->depth == 4)
      interleave(x, t->sources, lines_for(l, b, windows), count, pitch, to, b->line, 4);
    else
      interleave(x, t->sources, lines_for(l, b, windows), count, pitch, to, b->line, 2);
  }
}

typedef void tiles_function(const sw_tiling *t, int32_t count);

/* A 3x3 filter has so few steps that they are worth unrolling. */
#define TILES(name, form, rows, steps)                                                             \
  static void name(const sw_tiling *shared, int32_t count) {                                       \
    sw_tiling t = *shared;                                                                         \
    t.vector_pitch = 4 * BLOCK_PLACES + OUTPUT_SLACK, t.step_count = steps;                        \
    sw_tiles(&t, count, rows, form, DEPTHWISE);                                                    \
  }
#define BYTES (HAS_VNNI ? QUADS : MASKED)
TILES(split_1, SPLIT, 1, t.step_count)
TILES(pairs_1, PAIRS, 1, t.step_count)
TILES(pairs_2, PAIRS, 2, t.step_count)
TILES(bytes_1, BYTES, 1, t.step_count)
TILES(bytes_2, BYTES, 2, t.step_count)
TILES(short_1, BYTES, 1, 3)
TILES(short_2, BYTES, 2, 3)

static tiles_function *tiles_for(const layer *l) {
  if (l->depth == 2)
    return l->form == SPLIT ? split_1 : l->rows == 1 ? pairs_1 : pairs_2;
  return l->steps == 3 ? (l->rows == 1 ? short_1 : short_2) : l->rows == 1 ? bytes_1 : bytes_2;
}

/* One slab over the lines of a band that has `rows` output rows. */
static void run_panel(const layer *l, const tables *tables, const sw_range *range, const panel *own,
                      const char *lines, int32_t rows, char *out) {
  const int32_t width = l->s.w.out, total = sw_ceil_div(rows, l->rows) * width;
  const int32_t block = BLOCK_PLACES - BLOCK_PLACES % sw_tile_rows(l->form, l->rows);
  tiles_function *const tiles = tiles_for(l);
  sw_vector sums[2][4 * BLOCK_PLACES + OUTPUT_SLACK];
  for (int32_t done = 0; done < total; done += block) {
    const int32_t count = sw_min(total - done, block);
    for (int32_t v = 0; v * LANES < own->output.channels; ++v) {
      const sw_vector *const bias = own->vectors + v * l->vectors;
      const sw_tiling t = {lines + v * VECTOR_BYTES,
                           tables->pixels + done,
                           tables->steps,
                           l->steps,
                           bias,
                           bias + l->rows * sw_bias_vectors(l->form),
                           (sw_vector *)sums + v,
                           own->output.vectors,
                           0,
                           0,
                           0};
      tiles(&t, count);
    }
    sw_finish(range, &own->output, sums[0], tables->places + done, count, out);
    const int32_t second = l->rows == 2 ? sw_min(count, rows / 2 * width - done) : 0;
    if (second > 0)
      sw_finish(range, &own->output, sums[1], tables->places + done, second,
                out + width * l->s.in_channels * range->element_bytes);
  }
}

static sw_grid grid_of(const layer *l, const bands *b) {
  const sw_grid grid = {l->s.batch * l->s.d.out * b->down, sw_ceil_div(l->s.in_channels, l->slab),
                        0};
  return grid;
}

void SW_KERNEL(const sw_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *memory) {
  const layer l = layer_of(p);
  const sw_conv_shape *s = &l.s;
  const sw_range range = SW_RANGE_OF(p);
  const bands b = bands_of(&l);
  const int32_t pixel = s->in_channels * p->x.element_bytes;
  char *const scratch = memory, *const padded = scratch + b.padded_at;
  const tables t = tables_of(&l, &b, pixel, (int32_t *)(scratch + b.tables_at));
  while (begin < end) {
    sw_part part = sw_next_part(grid_of(&l, &b), &begin, end);
    for (int32_t windows; part.row < part.row_end; part.row += windows) {
      windows = sw_band_rows(&part, b.down, b.windows);
      const int32_t plane = part.row / b.down, top = part.row % b.down * l.rows;
      const int32_t rows = sw_min(windows * l.rows, s->h.out - top);
      for (int32_t d = 0; d < s->d.taps; ++d)
        sw_pad_rows(p, s, sw_input_plane(p, s, plane, d), 0, top * s->h.stride,
                    (int32_t)sw_conv_reach(&s->h, rows), b.width, l.form == QUADS ? RAISED : 0,
                    padded + d * b.in_rows * b.width * pixel);
      for (int32_t i = part.panel; i < part.panel_end; ++i) {
        const int32_t first = i * l.slab * p->x.element_bytes;
        fill_lines(&l, &b, &t, windows, padded + first, scratch);
        run_panel(&l, &t, &range, (const panel *)((const char *)cached + i * l.panel_bytes),
                  scratch, rows,
                  (char *)p->out.data + (plane * s->h.out + top) * s->w.out * pixel + first);
      }
    }
  }
}

sw_order SW_ORDER(const sw_conv_params *p) {
  const layer l = layer_of(p);
  const bands b = bands_of(&l);
  return sw_grid_order(grid_of(&l, &b), &l.s, l.rows);
}

sw_plan SW_PLAN(const sw_conv_params *p) {
  const layer l = layer_of(p);
  if (!l.s.depthwise || !sw_has_form(p, l.steps))
    return sw_decline();
  const bands b = bands_of(&l);
  const sw_plan plan = {sw_grid_items(grid_of(&l, &b)), sw_layer_cost(p, l.form, l.steps + 1),
                        b.bytes};
  return b.bytes > INT32_MAX ? sw_decline() : plan;
}

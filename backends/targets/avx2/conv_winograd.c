/* Dense 3x3 convolution at stride 1, by Winograd's F(4x4, 3x3): 36 products for a patch of 4x4
 * pixels, in place of 144.
 *
 * The transforms in winograd.h have no fractions, so it is exact: each factor fits int16, sums may
 * wrap on the way, and what is left is 576 times the direct sum. Multiplying by the inverse of 9
 * and shifting gives that sum if it has 26 bits, so the input channels go a slice at a time.
 *
 * Transformed filters take eight times the bytes. A large layer would wait for them to come from
 * memory, so it transforms a slice whenever it needs one. */
#include "band.h"
#include "output.h"
#include "parts.h"
#include "winograd.h"

/* The most pairs of input channels in a slice. */
#define SLICE_STEPS 64
SW_STATIC_ASSERT(2 * SLICE_STEPS * 9 * 128 * 128 < 1 << 25);
/* The most input channels times output channels whose filters are cached transformed. */
#define MOST_TRANSFORMED 16384
/* A band's transformed input should sit in the second-level cache, but have enough patches to pay
 * for reading the filters. */
#define PATCHES_BYTES 131072
#define BAND_PATCHES 16
/* Estimates of each transform's instructions, for one vector. */
#define PATCH_COST 220
#define FILTER_COST 180

#define WINOGRAD_VECTORS 2
#define WINOGRAD_ROWS 6

typedef struct {
  sw_output output;
  sw_vector bias[WINOGRAD_VECTORS];
  /* Transformed, as [slice][term][step][vector], or else in bytes, as [step][vector][tap]. */
  sw_vector filters[];
} panel;

typedef struct {
  /* Patches across an image and down it, and the most of their rows in a band. */
  int32_t across, down, rows;
  /* Pairs of input channels: of a filter, and at most of a slice. */
  int32_t steps, slice;
  int32_t panels, is_transformed;
  /* The bytes of one of a patch's terms, from one patch to the next, and of a panel. */
  int64_t term, patch, panel_bytes;
  /* Where scratch holds each part. A slice's transformed filters come first. */
  int64_t patches_at, sums_at, padded_at, places_at, bytes;
} bands;

static bands bands_of(const sw_conv_shape *s) {
  bands b;
  b.across = sw_ceil_div(s->w.out, 4), b.down = sw_ceil_div(s->h.out, 4);
  b.steps = sw_ceil_div(s->in_channels, 2);
  b.slice = sw_ceil_div(b.steps, sw_ceil_div(b.steps, SLICE_STEPS));
  b.panels = sw_ceil_div(s->out_channels, WINOGRAD_VECTORS * LANES);
  b.is_transformed = (int64_t)s->in_channels * s->out_channels <= MOST_TRANSFORMED;
  b.panel_bytes = (int64_t)sizeof(panel) + (int64_t)b.steps * WINOGRAD_VECTORS * VECTOR_BYTES *
                                               (b.is_transformed ? 2 * TERMS : 9) / 2;
  b.term = (int64_t)VECTOR_BYTES * sw_ceil_div(b.steps, LANES);
  /* The odd cache line keeps a tile's patches out of each other's cache sets. */
  b.patch = TERMS * b.term + 64;
  b.rows = sw_min(sw_ceil_div(sw_max((int32_t)(PATCHES_BYTES / b.patch), BAND_PATCHES), b.across),
                  b.down);
  const int64_t patches = (int64_t)b.rows * b.across;
  b.patches_at = b.is_transformed ? 0 : TERMS * (b.slice + 1) * WINOGRAD_VECTORS * VECTOR_BYTES;
  b.sums_at = b.patches_at + patches * b.patch;
  b.padded_at = b.sums_at + (b.slice < b.steps ? patches : WINOGRAD_ROWS) * 16 * WINOGRAD_VECTORS *
                                VECTOR_BYTES;
  b.places_at = b.padded_at +
                sw_aligned((4LL * b.rows + 2) * (4LL * b.across + 2) * s->in_channels + BAND_SLACK);
  b.bytes = b.places_at + 64 * patches;
  return b;
}

static void pack(const sw_filters *f, const bands *b, panel *to) {
  const int32_t vectors = sw_ceil_div(f->count, LANES), channels = f->s->in_channels;
  sw_pack_output(f, &to->output);
  for (int32_t v = 0; v < vectors; ++v)
    sw_pack_bias(f, v * LANES, PAIRS, &to->bias[v]);
  for (int32_t step = 0; step < b->steps; ++step) {
    const int32_t first = step - step % b->slice, steps = sw_min(b->slice, b->steps - first);
    int8_t taps[WINOGRAD_VECTORS][9][LANES][2];
    for (int32_t i = 0; i < 18; ++i) {
      sw_column column;
      sw_read_column(f, 2 * step + i % 2 < channels ? i / 2 * channels + 2 * step + i % 2 : -1,
                     &column);
      for (int c = 0; c < WINOGRAD_VECTORS * LANES; ++c)
        taps[c / LANES][i / 2][c % LANES][i % 2] = (int8_t)column.at[c];
    }
    if (b->is_transformed)
      sw_transform_filters(taps, vectors, to->filters + (TERMS * first + step - first) * vectors,
                           steps * vectors);
    else
      memcpy((char *)to->filters + (size_t)(step * vectors) * sizeof *taps, taps,
             (size_t)vectors * sizeof *taps);
  }
}

int64_t SW_CACHE(const sw_conv_params *p, void *memory) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const bands b = bands_of(&s);
  for (int32_t i = 0; memory && i < b.panels; ++i) {
    const sw_filters f =
        sw_filters_of(p, &s, 0, i * WINOGRAD_VECTORS * LANES, WINOGRAD_VECTORS * LANES);
    pack(&f, &b, (panel *)((char *)memory + i * b.panel_bytes));
  }
  return b.panels * b.panel_bytes;
}

/* Every term of up to WINOGRAD_ROWS patches, as [patch][term][vector]. */
SW_INLINE void multiply_terms(const sw_tiling *shared, ptrdiff_t term_bytes, ptrdiff_t filter_pitch,
                              int32_t first, int rows, int vectors) {
  sw_tiling t = *shared;
  t.row_pitch = TERMS * vectors, t.vector_pitch = 1;
  for (int term = 0; term < TERMS;
       ++term, t.x += term_bytes, t.weights += filter_pitch, t.sums += vectors)
    sw_tile(&t, first, rows, vectors, PAIRS, CONTIGUOUS);
}

static __attribute__((noinline)) void multiply(const sw_tiling *t, ptrdiff_t term_bytes,
                                               ptrdiff_t filter_pitch, int32_t count,
                                               int32_t vectors) {
#define NARROW(first, rows) multiply_terms(t, term_bytes, filter_pitch, first, rows, 1)
#define WIDE(first, rows) multiply_terms(t, term_bytes, filter_pitch, first, rows, 2)
  if (vectors == 1)
    SW_FOR_EACH_TILE_OF(count, WINOGRAD_ROWS, NARROW);
  else
    SW_FOR_EACH_TILE_OF(count, WINOGRAD_ROWS, WIDE);
}

/* One panel over the `total` patches of a band. */
static void run_panel(const bands *b, const sw_range *range, const panel *own, int32_t total,
                      char *scratch, char *out) {
  const int32_t vectors = own->output.vectors, *const places =
                                                   (const int32_t *)(scratch + b->places_at);
  const sw_vector zeros[WINOGRAD_VECTORS] = {sw_splat(0), sw_splat(0)};
  sw_vector products[WINOGRAD_ROWS * TERMS * WINOGRAD_VECTORS];
  int32_t rows[WINOGRAD_ROWS];
  for (int32_t r = 0; r < WINOGRAD_ROWS; ++r)
    rows[r] = r < total ? (int32_t)(r * b->patch) : 0;
  for (int32_t first = 0; first < b->steps; first += b->slice) {
    const int32_t steps = sw_min(b->slice, b->steps - first),
                  pitch = (steps + !b->is_transformed) * vectors;
    sw_tiling t = {NULL, rows, NULL, steps, zeros, (sw_vector *)scratch, products, 0, 0, 0, 0};
    if (b->is_transformed)
      t.weights = own->filters + TERMS * first * vectors;
    else
      sw_transform_filters((const char *)own->filters + (ptrdiff_t)first * vectors * 18 * LANES,
                           steps * vectors, (sw_vector *)scratch, pitch);
    for (int32_t done = 0, count; done < total; done += count) {
      const int32_t left = total - done;
      count = left <= WINOGRAD_ROWS ? left : left < 2 * WINOGRAD_ROWS - 2 ? 4 : WINOGRAD_ROWS;
      sw_vector *const sums =
          (sw_vector *)(scratch + b->sums_at) + (b->slice < b->steps ? 16 * done * vectors : 0);
      t.x = scratch + b->patches_at + done * b->patch + 4 * first;
      multiply(&t, b->term, pitch, count, vectors);
      if (vectors == 1)
        sw_transform_sums(products, count, 1, first ? NULL : own->bias, sums);
      else
        sw_transform_sums(products, count, 2, first ? NULL : own->bias, sums);
      if (first + steps == b->steps)
        sw_finish(range, &own->output, sums, places + 16 * done, 16 * count, out);
    }
  }
}

/* Of each patch's pixels, last first. One that lies outside the result has the place of the nearest
 * inside, which comes later and overwrites it. */
static void fill_places(const sw_conv_shape *s, const bands *b, int32_t top, int32_t rows,
                        int32_t *places) {
  const int32_t height = s->h.out, width = s->w.out, channels = s->out_channels;
  for (int32_t y = top; y < top + 4 * rows; y += 4)
    for (int32_t x = 0; x < 4 * b->across; x += 4, places += 16)
      for (int32_t i = 0; i < 16; ++i)
        places[i] =
            (sw_min(y + 3 - (i >> 2), height - 1) * width + sw_min(x + 3 - (i & 3), width - 1)) *
            channels;
}

static sw_grid grid_of(const sw_conv_shape *s, const bands *b) {
  /* Each thread that has some of a panel's rows reads all its filters. */
  const int32_t rows = s->batch * b->down;
  const sw_grid grid = {rows, b->panels, rows * b->across < 2 * BAND_PATCHES && b->panels > 1};
  return grid;
}

void SW_KERNEL(const sw_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *memory) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const sw_range range = SW_RANGE_OF(p);
  const bands b = bands_of(s);
  const int32_t width = 4 * b.across + 2, channels = s->in_channels;
  char *const scratch = memory, *const padded = scratch + b.padded_at;
  while (begin < end) {
    sw_part part = sw_next_part(grid_of(s, &b), &begin, end);
    for (int32_t rows; part.row < part.row_end; part.row += rows) {
      const int32_t image = part.row / b.down, top = part.row % b.down * 4;
      rows = sw_band_rows(&part, b.down, b.rows);
      sw_pad_rows(p, s, sw_input_plane(p, s, image, 0), 0, top, 4 * rows + 2, width, 0, padded);
      for (int32_t h = 0; h < rows; ++h)
        sw_transform_input(padded + 4 * h * width * channels, channels, b.across,
                           scratch + b.patches_at + h * b.across * b.patch, b.term, b.patch);
      fill_places(s, &b, top, rows, (int32_t *)(scratch + b.places_at));
      char *const out = (char *)p->out.data + image * s->h.out * s->w.out * s->out_channels;
      for (int32_t i = part.panel; i < part.panel_end; ++i)
        run_panel(&b, &range, (const panel *)((const char *)cached + i * b.panel_bytes),
                  rows * b.across, scratch, out + i * WINOGRAD_VECTORS * LANES);
    }
  }
}

sw_order SW_ORDER(const sw_conv_params *p) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const bands b = bands_of(&s);
  return sw_grid_order(grid_of(&s, &b), &s, 4);
}

sw_plan SW_PLAN(const sw_conv_params *p) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  if (!sw_is_3x3(p, s) || s->h.stride != 1 || p->groups != 1)
    return sw_decline();
  const bands b = bands_of(s);
  if (b.bytes > INT32_MAX)
    return sw_decline();
  /* In vector instructions, for one image. Fewer than four patches wait for the filters. */
  const int64_t vectors = sw_ceil_div(s->out_channels, LANES), patches = (int64_t)b.across * b.down;
  const int64_t products = (patches < 4 ? 4 : patches) * TERMS * b.steps * (HAS_VNNI ? 1 : 2);
  const int64_t filters =
      b.is_transformed ? 0 : (int64_t)FILTER_COST * b.steps * sw_ceil_div(b.down, b.rows);
  const int64_t own =
      vectors * (products + filters + PATCH_COST * patches * sw_ceil_div(b.steps, b.slice)) +
      PATCH_COST * patches * sw_ceil_div(b.steps, LANES);
  const int64_t direct =
      vectors * s->h.out * s->w.out * 3 * sw_ceil_div(3 * s->in_channels, 4) * (HAS_VNNI ? 1 : 3);
  const sw_plan plan = {sw_grid_items(grid_of(s, &b)), s->batch * own / 3, b.bytes};
  return 8 * own < 7 * direct ? plan : sw_decline();
}

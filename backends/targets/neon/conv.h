/* Dense, grouped, depthwise and transposed convolution over up to three axes, in the scheme that
 * the including file defines as SCHEME. An item is one block of output channels over one band of
 * one phase: see band.h. A file that includes pairs.h first gets its tiles too. */
#ifndef SW_NEON_CONV_H
#define SW_NEON_CONV_H

#include "filters.h"
#include "maybe_pairs.h"
#include "padding.h"
#include "whole_values.h"

typedef void tiles_function(const sw_block *b, int32_t count, int8_t *out);

#define DEFINE_TILES(name, vectors, kind)                                                          \
  static void name(const sw_block *b, int32_t count, int8_t *out) {                                \
    sw_tiles(b, count, out, SCHEME == INT16 ? 4 : vectors, kind, SCHEME);                          \
  }
DEFINE_TILES(dense_4, 1, SW_DENSE)
DEFINE_TILES(dense_8, 2, SW_DENSE)
DEFINE_TILES(dense_16, 4, SW_DENSE)
DEFINE_TILES(alone_8, 2, SW_DENSE_ALONE)
DEFINE_TILES(alone_16, 4, SW_DENSE_ALONE)
DEFINE_TILES(by_chunk_4, 1, SW_DENSE_BY_CHUNK)
DEFINE_TILES(by_chunk_8, 2, SW_DENSE_BY_CHUNK)
DEFINE_TILES(by_chunk_16, 4, SW_DENSE_BY_CHUNK)
DEFINE_TILES(depthwise_8, 2, SW_DEPTHWISE)
DEFINE_TILES(depthwise_16, 4, SW_DEPTHWISE)

SW_SHARED void paired_16(const sw_block *b, int32_t count, int8_t *out) {
  sw_pair_tiles(b, count, out, SW_DENSE, SCHEME);
}

static void whole_8(const sw_block *b, int32_t count, int8_t *out) {
  for (int32_t pixel = 0; pixel < count; ++pixel)
    sw_whole_pixel(b, pixel, out);
}

SW_FOLDED int has_pairs(const sw_band *band) {
  return band->s.block == WIDE_BLOCK && !band->s.depthwise && !band->gathers &&
         repays_pairs((int64_t)band->rows * band->s.w.out);
}

SW_FOLDED int is_one_pixel(const sw_conv_shape *s) {
  return (s->batch | s->d.out | s->h.out | s->w.out) == 1;
}

SW_FOLDED int is_alone(const sw_band *band) {
  return SW_HAS_SDOT && SCHEME == INT16X8 && !band->by_chunk && is_one_pixel(&band->s);
}

SW_FOLDED int has_whole_values(const sw_band *band) {
  return SCHEME == INT16 && !band->s.depthwise && !(SW_HAS_SDOT && band->plane);
}

static tiles_function *tiles_for(const sw_band *band) {
  if (has_whole_values(band))
    return whole_8;
  if (is_alone(band))
    return band->s.block == NARROW_BLOCK ? alone_8 : alone_16;
  if (SCHEME != INT16 && band->s.group_out <= 4 && band->s.block == NARROW_BLOCK &&
      !band->s.depthwise)
    return band->by_chunk ? by_chunk_4 : dense_4;
  if (SCHEME == INT16 || band->s.block == NARROW_BLOCK)
    return band->s.depthwise ? depthwise_8 : band->by_chunk ? by_chunk_8 : dense_8;
  return band->s.depthwise ? depthwise_16 : band->by_chunk ? by_chunk_16 : dense_16;
}

/* Whether the tiles can read the weights as they are stored. */
SW_FOLDED int reads_layout(const sw_layer *p, const sw_conv_shape *s) {
  const sw_conv_axis *last = p->rank >= 2 ? &s->w : &s->h;
  const int32_t run_taps = p->run / s->group_in;
  if (s->block != NARROW_BLOCK && (s->block != WIDE_BLOCK || SCHEME == INT16))
    return 0;
  if (s->depthwise && SCHEME != INT8)
    return s->depth == 1;
  if (s->depthwise)
    return s->depth == DEPTH && run_taps == (s->w.taps > 1 ? s->w.taps : s->h.taps);
  return s->depth == DEPTH && (run_taps == 1 || (run_taps == last->taps && last->dilation == 1));
}

SW_FOLDED sw_plan plan_conv(const sw_layer *p) {
  sw_band band;
  const sw_conv_shape *s = &band.s;
  if (p->x->element_bytes != sw_value_bytes(SCHEME) ||
      p->weight->element_bytes != sw_weight_bytes(SCHEME) || p->weight_offset)
    return sw_decline();
  sw_band_init(&band, p, SCHEME);
  const int64_t terms = (int64_t)s->runs * s->chunks * s->depth;
  const int64_t bytes = band.bytes + (has_pairs(&band) ? repacked_bytes(s->runs, s->chunks) : 0);
  if (!(band.gathers || reads_layout(p, s)) || bytes > INT32_MAX ||
      (SCHEME == INT16 && !s->depthwise && terms >= MOST_WIDE_TERMS))
    return sw_decline();
  const int64_t products = terms * (s->depthwise ? 2 : 1) << SCHEME;
  sw_plan plan = sw_work(band.phases * s->batch * s->d.out * band.count * s->groups * s->blocks,
                         (int64_t)s->batch * s->d.out * p->s.h.out * p->s.w.out * s->out_channels *
                             (products + 24) / 28);
  plan.scratch_bytes = bytes;
  return plan;
}

/* Makes the band phase `index` of its layer. */
SW_SHARED void enter_phase(const sw_layer *p, sw_band *band, int32_t index) {
  const sw_conv_shape *s = &p->s;
  const int32_t row = index / sw_phase_count(&s->w), column = index % sw_phase_count(&s->w);
  sw_band_enter(band, sw_phase_of(&s->h, row), sw_phase_of(&s->w, column), SCHEME);
  band->first_pixel = row * s->w.out + column;
}

/* The rows of a phase are not adjacent in the result. */
SW_SHARED void tiles_by_row(const sw_layer *p, const sw_band *band, sw_block *b, int32_t count,
                            int8_t *out) {
  const int32_t *const pixels = b->pixels, width = band->s.w.out;
  const sw_conv_shape *s = &p->s;
  const ptrdiff_t pixel = s->out_channels * sw_value_bytes(SCHEME);
  const ptrdiff_t pitch = (ptrdiff_t)s->h.input_dilation * s->w.out * pixel;
  const int32_t at_once = width == 1 || !sw_is_transposed(s) ? count : width;
  b->out_pitch = width == 1 ? pitch : s->w.input_dilation * pixel;
  for (; b->pixels < pixels + count; b->pixels += at_once, out += pitch)
    tiles_for(band)(b, at_once, out);
  b->pixels = pixels;
}

/* Blocks [begin, end) of one group, over `count` pixels of the padded input `x`. */
SW_FOLDED void run_blocks(const sw_layer *p, const sw_band *band, sw_block *b, int32_t group,
                          int32_t begin, int32_t end, const int8_t *x, int32_t count,
                          int8_t *memory, int8_t *out) {
  const sw_conv_shape *s = &band->s;
  const ptrdiff_t block_bytes = sw_block_bytes(band, SCHEME), bytes = sw_value_bytes(SCHEME);
  const int32_t block = s->block, start = group * s->group_out;
  const int32_t last = start + sw_min(end * block, s->group_out);
  const int8_t *weight =
      (const int8_t *)p->weight->data + (group * s->blocks + begin) * block_bytes;
  tiles_function *const tiles = tiles_for(band);
  b->x = sw_has_quads(band, SCHEME) ? memory : x;
  if (has_whole_values(band))
    b->is_paired = sw_pairs_fit(b, count);
  for (int32_t first = start + begin * block; first < last; first += block, weight += block_bytes) {
    if (first != b->first) {
      b->first = first, b->channels = sw_min(block, last - first), b->weight = weight;
      sw_load_block(b, p, first, SCHEME);
      if (SW_UNLIKELY(band->gathers))
        sw_gather_filters(b, band, p, memory + band->filters_at, SCHEME);
      if (SCHEME != INT8 && !s->depthwise && !is_alone(band) && !has_whole_values(band))
        sw_add_split_bias(b, s->runs * s->chunks, block, SCHEME);
      if (SW_HAS_PAIRS)
        b->is_paired = has_pairs(band) && prepare_block(b, s->runs, memory + band->bytes);
    }
    if (sw_has_quads(band, SCHEME))
      sw_band_quads(band, x + first, memory, b->pixels[count - 1] + b->runs[b->run_count - 1]);
    else if (s->depthwise)
      b->x = x + first * bytes;
    if (SW_UNLIKELY(band->gathers))
      tiles_by_row(p, band, b, count, out + first * bytes);
    else if (SW_HAS_PAIRS && b->is_paired)
      paired_16(b, count, out + first * bytes);
    else
      tiles(b, count, out + first * bytes);
  }
}

static void run_conv(const sw_layer *p, sw_band *band, int32_t begin, int32_t end, int8_t *memory) {
  const sw_conv_shape *s = &band->s;
  int32_t *pixels = (int32_t *)(memory + band->pixels_at),
          *runs = (int32_t *)(memory + band->runs_at);
  const ptrdiff_t pixel = s->out_channels * sw_value_bytes(SCHEME);
  const int32_t images = s->batch * s->d.out;
  if (SCHEME == INT16 && !s->depthwise && (!SW_HAS_SDOT || is_one_pixel(s)))
    sw_band_keep_whole(band);
  sw_block b;
  b.pixels = pixels, b.runs = runs, b.out_pitch = pixel, b.plane = band->plane;
  sw_block_bounds(&b, p->out_zero_point, p->low, p->high, SCHEME);
  for (int32_t phase = -1, blocks; begin < end; begin += blocks) {
    const int32_t block = begin % s->blocks, part = begin / s->blocks, index = part / s->groups;
    const int32_t image = index / band->count, first_row = index % band->count * band->rows;
    blocks = sw_min(s->blocks - block, end - begin);
    if (phase != image / images) {
      phase = image / images;
      if (SW_UNLIKELY(band->gathers))
        enter_phase(p, band, phase);
      sw_band_tables(band, pixels, runs, SCHEME);
      b.run_count = band->run_count, b.chunks = s->chunks, b.first = -1;
    }
    const int32_t rows = sw_min(band->rows, s->h.out - first_row), group = part % s->groups;
    if (rows < 1)
      continue;
    const int8_t *x = sw_band_input(band, p, image % images, first_row, rows, group,
                                    memory + band->padded_at, SCHEME);
    const int32_t out_row = image % images * p->s.h.out + first_row * p->s.h.input_dilation;
    run_blocks(p, band, &b, group, block, block + blocks, x, rows * s->w.out, memory,
               (int8_t *)p->out->data + (out_row * p->s.w.out + band->first_pixel) * pixel);
  }
}

/* Defines the kernel `name` for the op `conv` or `linear`. Its set-up is a function of its own, so
 * that what it spills is off the stack while tiles run. */
#define DEFINE_KERNEL(op, name)                                                                    \
  sw_plan name##_plan(const sw_##op##_params *p) {                                                 \
    sw_layer layer;                                                                                \
    sw_##op##_layer(&layer, p);                                                                    \
    return plan_conv(&layer);                                                                      \
  }                                                                                                \
  SW_SHARED void set_up_##op(sw_layer *restrict layer, sw_band *restrict band,                     \
                             const sw_##op##_params *p) {                                          \
    sw_##op##_layer(layer, p);                                                                     \
    sw_band_init(band, layer, SCHEME);                                                             \
  }                                                                                                \
  void name(const sw_##op##_params *p, int32_t begin, int32_t end, void *scratch) {                \
    sw_layer layer;                                                                                \
    sw_band band;                                                                                  \
    set_up_##op(&layer, &band, p);                                                                 \
    run_conv(&layer, &band, begin, end, scratch);                                                  \
  }

#endif

/* How a convolution is cut up, and its scratch laid out. dense.py computes the same size.
 *
 * The output is cut into bands of rows. A dense int8 band that meets no padding reads its input
 * where it is. Any other has it copied into scratch first, with the padding written out, so that
 * tiles never test for an edge. Over three axes, each slice of the result is an image, and its
 * band has rows from each slice that the kernel meets.
 *
 * SDOT adds four neighbouring bytes, but a depthwise filter's taps are a pixel apart. So for one
 * block of channels at a time, each int8 value is stored again as a quad: itself and the values
 * that the next three taps read. int16 values need none, as SMLAL takes them a tap at a time.
 *
 * Four kinds of layer run as another, for which filters.h gathers each block of weights:
 * a transposed one as its phases, one with a channel multiplier as a depthwise layer over repeated
 * channels, one with small groups as fewer groups that fill a block, and one that an older file
 * packed with a depth of 8. */
#ifndef SW_NEON_BAND_H
#define SW_NEON_BAND_H

#include "schemes.h"
#include "sw_phase.h"

/* Each block of weights is loaded for at least this many pixels, */
#define BAND_PIXELS 128
/* or for a tile's, if the band's int16 input would be over this size. */
#define BAND_BYTES 32768
#define LEAST_BAND_PIXELS 4
/* In values: for copies that write too much, and for reads that meet zero weights or unused
 * lanes. */
#define BAND_SLACK 16
/* A greater channel multiplier fills a block with each group. */
#define MOST_REPEATS 8
#define OLD_DEPTH 8

/* What a convolution and a linear layer have in common. */
typedef struct {
  sw_conv_shape s;
  const sw_tensor *x, *weight, *bias, *multiplier, *shift, *out;
  int32_t rank, run, weight_offset, x_zero_point, out_zero_point, low, high;
} sw_layer;

#define SW_TAKE_OPERANDS(layer, p)                                                                 \
  ((layer)->x = &(p)->x, (layer)->weight = &(p)->weight, (layer)->bias = &(p)->bias,               \
   (layer)->multiplier = &(p)->multiplier, (layer)->shift = &(p)->shift, (layer)->out = &(p)->out, \
   (layer)->weight_offset = (p)->weight_offset, (layer)->out_zero_point = (p)->out_zero_point,     \
   (layer)->low = (p)->low, (layer)->high = (p)->high)

SW_FOLDED void sw_conv_layer(sw_layer *layer, const sw_conv_params *p) {
  SW_TAKE_OPERANDS(layer, p);
  layer->s = sw_conv_shape_of(p);
  layer->rank = p->kernel.count, layer->run = p->run, layer->x_zero_point = p->x_zero_point;
}

SW_FOLDED void sw_linear_layer(sw_layer *layer, const sw_linear_params *p) {
  SW_TAKE_OPERANDS(layer, p);
  layer->s = sw_linear_shape_of(p);
  layer->rank = layer->x_zero_point = 0, layer->run = layer->s.in_channels;
}

typedef struct {
  /* The layer or the phase that the tiles compute, with the layout that they read. */
  sw_conv_shape s;
  int32_t run_taps;
  /* Output rows in a band, and bands in an image. */
  int32_t rows, count;
  /* Of the padded input: its pixels in a row, and a pixel's bytes in one plane. */
  int32_t width, pixel_bytes;
  /* Whether the input's rows need no padding, apart from more rows above and below. */
  int32_t rows_as_given;
  /* The table of runs lists each chunk of a depthwise run, or of one that fills no vector. */
  int32_t by_chunk, run_count;
  /* Pixels from one quad to the next: an even stride never starts at an odd one. */
  int32_t quad_stride;
  /* Whether a run goes down the kernel, and not across it. */
  int32_t is_column;
  int32_t gathers, phases, repeats, merged;
  /* Of the phase: its first result, and for each axis which of the layer's taps it has. */
  int32_t first_pixel;
  sw_taps taps[2];
  /* Bytes from one of a quad's values to the next, in the padded input. */
  int64_t tap_pitch;
  /* Bytes from the plane of low bytes to that of high ones, or 0 if values are not split. */
  int64_t plane;
  /* Where scratch holds each part. The quads come first. */
  int64_t pixels_at, runs_at, filters_at, padded_at, bytes;
} sw_band;

SW_FOLDED int sw_is_planar(const sw_conv_shape *s) {
  return s->d.taps == 1 && s->d.in == 1 && s->d.out == 1 && s->d.before == 0;
}

SW_FOLDED int sw_has_quads(const sw_band *b, sw_scheme scheme) {
  return scheme == INT8 && b->s.depthwise;
}

SW_FOLDED ptrdiff_t sw_block_bytes(const sw_band *b, sw_scheme scheme) {
  return (ptrdiff_t)b->s.runs * b->s.chunks * b->s.block * b->s.depth * sw_weight_bytes(scheme);
}

/* Cuts the taps into runs that are as long as the tiles can take. */
SW_FOLDED void band_choose_runs(sw_band *b, sw_scheme scheme) {
  sw_conv_shape *s = &b->s;
  const sw_conv_axis *along = b->is_column ? &s->h : &s->w;
  b->run_taps = (s->depthwise ? scheme == INT8 : along->dilation == 1) ? along->taps : 1;
  s->taps = s->d.taps * s->h.taps * s->w.taps, s->runs = s->taps / b->run_taps;
  s->chunks = sw_ceil_div(b->run_taps * s->group_in, s->depth);
}

SW_FOLDED void band_recast(sw_band *b, int32_t rank, sw_scheme scheme) {
  sw_conv_shape *s = &b->s;
  if (b->repeats > 1)
    s->depthwise = s->groups = 1, s->block = s->group_out = s->out_channels;
  if (b->merged > 1) {
    s->groups /= b->merged, s->group_in *= b->merged, s->group_out *= b->merged;
    s->block = NARROW_BLOCK;
  }
  if (sw_is_transposed(s)) {
    b->phases = sw_phase_count(&s->h) * sw_phase_count(&s->w);
    s->h = sw_largest_phase(&s->h).axis, s->w = sw_largest_phase(&s->w).axis;
  }
  s->block = scheme == INT16 || s->block <= NARROW_BLOCK ? NARROW_BLOCK : WIDE_BLOCK;
  s->blocks = sw_ceil_div(s->group_out, s->block);
  s->depth = s->depthwise && scheme != INT8 ? 1 : DEPTH;
  b->is_column = s->depthwise ? s->w.taps == 1 : rank < 2;
  band_choose_runs(b, scheme);
}

SW_FOLDED void band_count_runs(sw_band *b) {
  const sw_conv_shape *s = &b->s;
  b->run_count = s->runs * (b->by_chunk ? s->chunks : 1);
  b->rows_as_given = s->groups == 1 && s->w.before == 0 && b->width == s->w.in;
}

SW_FOLDED void sw_band_init(sw_band *b, const sw_layer *p, sw_scheme scheme) {
  sw_conv_shape *s = &b->s;
  *s = p->s;
  const int has_multiplier = s->groups > 1 && s->group_in == 1 && s->group_out <= MOST_REPEATS;
  b->repeats = has_multiplier ? s->group_out : 1, b->phases = 1, b->first_pixel = 0;
  b->merged = s->groups > 1 && !has_multiplier ? sw_max(NARROW_BLOCK / s->group_out, 1) : 1;
  while (s->groups % b->merged)
    --b->merged;
  b->gathers = has_multiplier || b->merged > 1 || sw_is_transposed(s) ||
               (scheme != INT8 && s->depth == OLD_DEPTH);
  b->is_column = s->w.taps == 1, b->run_taps = p->run / s->group_in;
  if (SW_UNLIKELY(b->gathers))
    band_recast(b, p->rank, scheme);
  else if (scheme != INT8 && s->depthwise)
    band_choose_runs(b, scheme);
  const int has_quads = sw_has_quads(b, scheme), splits = scheme != INT8 && !s->depthwise;
  b->quad_stride = has_quads && (p->rank >= 2 ? s->w : s->h).stride % 2 == 0 ? 2 : 1;
  int64_t width = sw_max((int32_t)sw_conv_reach(&s->w, s->w.out), s->w.in);
  if (p->rank >= 2)
    width += width % b->quad_stride;
  b->width = sw_to_int32(width);
  const int64_t channels = s->depthwise ? s->out_channels : s->group_in;
  const int64_t pixel_bytes = channels * (splits ? 1 : sw_value_bytes(scheme));
  b->pixel_bytes = sw_to_int32(pixel_bytes);

  b->rows = sw_ceil_div(BAND_PIXELS, s->w.out);
  if (scheme != INT8)
    b->rows = sw_max(sw_min(b->rows, (int32_t)(BAND_BYTES / 2 / s->h.stride / (width * channels))),
                     sw_ceil_div(LEAST_BAND_PIXELS, s->w.out));
  /* Bands share input rows, so they are twice as tall as what they share. */
  const int64_t least = 2 * (sw_conv_reach(&s->h, 1) - 1) / s->h.stride;
  b->rows = sw_min(sw_max(b->rows, sw_to_int32(least)), s->h.out);
  b->count = sw_ceil_div(s->h.out, b->rows);
  b->by_chunk = s->depthwise || s->chunks < 4;
  band_count_runs(b);
  b->tap_pitch = (b->is_column ? s->h.dilation * width : s->w.dilation) * pixel_bytes;

  const int never_copies = scheme == INT8 && b->rows_as_given && !s->depthwise && !b->gathers &&
                           s->h.before == 0 && sw_conv_reach(&s->h, s->h.out) <= s->h.in &&
                           p->run % 4 == 0 && sw_is_planar(s);
  const int64_t area = s->d.taps * sw_conv_reach(&s->h, b->rows) * width;
  b->plane = splits ? area * channels + BAND_SLACK : 0;
  b->pixels_at = has_quads ? (area + b->quad_stride - 1) / b->quad_stride * 4 * s->block : 0;
  b->runs_at = b->pixels_at + 4LL * b->rows * s->w.out;
  b->padded_at = b->filters_at = (b->runs_at + 4LL * b->run_count + 15) / 16 * 16;
  if (b->gathers)
    b->padded_at += (sw_block_bytes(b, scheme) + 15) / 16 * 16;
  b->bytes = b->padded_at + (has_quads ? 3 * b->tap_pitch : 0) +
             (never_copies ? 0 : (area * channels + BAND_SLACK) * sw_value_bytes(scheme));
}

/* For whole_values.h. The band takes no more scratch than its two planes would. */
SW_FOLDED void sw_band_keep_whole(sw_band *b) {
  b->plane = b->by_chunk = 0, b->pixel_bytes *= 2;
  band_count_runs(b);
}

/* Every phase fits the scratch of the largest. */
SW_FOLDED void sw_band_enter(sw_band *b, sw_phase h, sw_phase w, sw_scheme scheme) {
  b->s.h = h.axis, b->s.w = w.axis, b->taps[0] = h.taps, b->taps[1] = w.taps;
  band_choose_runs(b, scheme);
  band_count_runs(b);
}

/* Fills the two tables, with offsets in bytes into the padded input or its quads. */
SW_FOLDED void sw_band_tables(const sw_band *b, int32_t *pixels, int32_t *runs, sw_scheme scheme) {
  const sw_conv_axis h = b->s.h, w = b->s.w;
  const int32_t has_quads = sw_has_quads(b, scheme), rows = b->rows, run_taps = b->run_taps;
  const int32_t entries = b->by_chunk ? b->s.chunks : 1, taps = b->s.taps;
  const int64_t pixel = has_quads ? 4 * b->s.block / b->quad_stride : b->pixel_bytes;
  const int64_t row = b->width * pixel;
  for (int32_t j = 0; j < w.out; ++j)
    for (int32_t i = 0; i < rows; ++i)
      pixels[i * w.out + j] = (int32_t)(i * h.stride * row + j * w.stride * pixel);
  for (int32_t first = 0; first < taps; first += run_taps) {
    const int32_t down = first / w.taps;
    const int64_t start =
        (down / h.taps * sw_conv_reach(&h, rows) + down % h.taps * h.dilation) * row +
        first % w.taps * w.dilation * pixel;
    const int64_t step = 4 * (!has_quads     ? 1
                              : b->is_column ? h.dilation * row
                                             : w.dilation * pixel);
    SW_NOT_UNROLLED for (int32_t chunk = 0; chunk < entries; ++chunk) {
      *runs++ = (int32_t)(start + chunk * step);
    }
  }
}

#endif

/* The input side of the AVX2 convolution.
 *
 * The output is cut into bands of rows. The input that a band reads is padded and widened to
 * int16 once, into scratch, where `vpmaddwd` can take two values of a filter's run at a time:
 *
 *   dense      neighbouring values are the pair, so the band is only widened
 *   depthwise  each value is stored beside the one that the next tap reads
 *
 * A value's address is then a pixel's offset plus a run's offset, both from small tables. */
#ifndef SW_AVX2_BAND_H
#define SW_AVX2_BAND_H

#include "sw_conv.h"
#include "tiles.h"

/* A band's input and output should about fill the first-level cache. */
#define BAND_BYTES 32768
/* Below this many pixels, the weights are streamed too often. */
#define BAND_PIXELS 64
/* Tiles read past the last value, against zero weights or into lanes that are not stored. */
#define BAND_SLACK 64

typedef struct {
  sw_conv_shape s;
  /* Output rows in a band, and bands in a plane. */
  int32_t rows, count;
  /* Of the padded input in scratch. `channels` is in bytes. */
  int32_t width, channels, in_rows;
  /* The bytes in scratch for each byte of input. */
  int32_t growth, element_bytes;
  /* From a depthwise value to its pair. */
  int64_t partner;
  /* Where scratch holds each part. The widened values come first. */
  int64_t padded_at, pixels_at, runs_at, bytes;
} sw_band;

static inline int64_t band_aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

/* The output rows of a band, given the bytes that a row of its input and of its output take. */
static inline int32_t band_rows(const sw_conv_shape *s, int64_t in_bytes, int64_t out_bytes) {
  const int64_t overlap = (sw_conv_reach(&s->h, 1) - s->h.stride) * in_bytes;
  const int64_t fitting = (BAND_BYTES - overlap) / (in_bytes * s->h.stride + out_bytes);
  /* Bands overlap by the filter's height, so they are at least that tall. */
  const int32_t least = sw_max(sw_ceil_div(BAND_PIXELS, s->w.out), s->h.taps / s->h.stride);
  const int32_t count = sw_max(s->h.out / sw_max((int32_t)fitting, least), 1);
  /* A single column is cut into whole tiles. */
  const int32_t unit = s->w.out == 1 ? TILE_ROWS : 1;
  return sw_min(sw_ceil_div(sw_ceil_div(s->h.out, count), unit) * unit, s->h.out);
}

/* With `as_bytes`, a dense layer's int8 values are not widened, but stored 128 higher. */
static inline sw_band sw_band_of(const sw_conv_params *p, const sw_conv_shape *s, int as_bytes) {
  sw_band b;
  b.s = *s;
  b.width = (int32_t)sw_conv_reach(&s->w, s->w.out);
  b.element_bytes = p->x.element_bytes;
  b.channels = s->in_channels / s->groups * b.element_bytes;
  b.growth = as_bytes ? 1 : (s->depthwise ? 4 : 2) / b.element_bytes;
  const int64_t row = (int64_t)b.width * b.channels, row_bytes = row * s->d.taps * b.growth;
  b.rows = band_rows(s, row_bytes, (int64_t)s->w.out * s->group_out * b.element_bytes);
  b.count = sw_ceil_div(s->h.out, b.rows);
  b.in_rows = (int32_t)sw_conv_reach(&s->h, b.rows);
  const sw_conv_axis *last = p->kernel.count == 1 ? &s->h : &s->w;
  b.partner = s->depthwise && last->taps > 1 ? (int64_t)last->dilation * b.channels : 0;
  const int64_t plane = row * b.in_rows;
  b.padded_at = band_aligned((plane * s->d.taps + BAND_SLACK) * b.growth);
  b.pixels_at = b.padded_at + band_aligned(plane + b.partner + BAND_SLACK);
  b.runs_at = b.pixels_at + 4LL * b.rows * s->w.out;
  b.bytes = b.runs_at + 4LL * s->runs * s->chunks;
  return b;
}

/* Fills the two tables, in bytes. A depthwise layer has an entry for each chunk of each run. */
static inline void sw_band_tables(const sw_band *b, int32_t run, int32_t *pixels, int32_t *runs) {
  const sw_conv_shape *s = &b->s;
  const int32_t pixel = b->channels * b->growth, row = b->width * pixel;
  for (int32_t h = 0; h < b->rows; ++h)
    for (int32_t w = 0; w < s->w.out; ++w)
      *pixels++ = h * s->h.stride * row + w * s->w.stride * pixel;
  const int32_t run_taps = run / s->group_in;
  int32_t in_run = 0;
  for (int32_t d = 0; d < s->d.taps; ++d)
    for (int32_t h = 0; h < s->h.taps; ++h)
      for (int32_t w = 0; w < s->w.taps; ++w) {
        if (s->depthwise ? in_run % 2 == 0 : in_run == 0)
          *runs++ = (d * b->in_rows + h * s->h.dilation) * row + w * s->w.dilation * pixel;
        in_run = in_run + 1 == run_taps ? 0 : in_run + 1;
      }
}

/* For long rows the library's copy uses `rep movsb`, which some alignments make much slower. */
static inline void band_copy(int8_t *to, const int8_t *from, size_t bytes) {
  if (bytes < 32) {
    memcpy(to, from, bytes);
    return;
  }
  _Pragma("GCC unroll 4") for (size_t i = 0; i < bytes - 32; i += 32)
      sw_store32(to + i, sw_load32(from + i));
  sw_store32(to + bytes - 32, sw_load32(from + bytes - 32));
}

/* One row of one group's input, as `width` pixels of `channels` bytes. */
static inline void band_pad_row(const sw_conv_shape *s, const int8_t *x, int32_t width,
                                size_t channels, int32_t fill, int8_t *padded) {
  const sw_conv_axis *w = &s->w;
  if (w->input_dilation == 1 && s->groups == 1) {
    const int32_t first = sw_min(sw_max(w->before, 0), width);
    const int32_t last = sw_max(sw_min(w->in + w->before, width), first);
    if (last > first)
      band_copy(padded + first * channels, x + (first - w->before) * channels,
                (last - first) * channels);
    if (first > 0)
      memset(padded, fill, first * channels);
    if (last < width)
      memset(padded + last * channels, fill, (width - last) * channels);
    return;
  }
  for (int32_t i = 0; i < width; ++i, padded += channels) {
    const int32_t source = sw_conv_source(w, i);
    if (source < 0)
      memset(padded, fill, channels);
    else
      memcpy(padded, x + source * channels * s->groups, channels);
  }
}

/* Padded rows of an int8 image that has one group, from `top` on, not widened. */
static inline void sw_band_pad(const sw_conv_params *p, const sw_conv_shape *s, int32_t image,
                               int32_t top, int32_t rows, int32_t width, int8_t *padded) {
  const size_t channels = (size_t)s->in_channels;
  for (int32_t i = 0; i < rows; ++i, padded += width * channels) {
    const int32_t h = sw_conv_source(&s->h, top + i);
    if (h < 0)
      memset(padded, p->x_zero_point, width * channels);
    else
      band_pad_row(s, (const int8_t *)p->x.data + (image * s->h.in + h) * s->w.in * channels, width,
                   channels, p->x_zero_point, padded);
  }
}

static inline void band_widen(const int8_t *x, int32_t count, int16_t *wide) {
  int32_t i = 0;
  _Pragma("GCC unroll 4") for (; count - i >= 16; i += 16) sw_store32(wide + i, sw_widen16(x + i));
  for (; i < count; ++i)
    wide[i] = x[i];
}

static inline void band_raise(const int8_t *x, int32_t count, uint8_t *raised) {
  int32_t i = 0;
  for (; count - i >= 32; i += 32)
    sw_store32(raised + i, _mm256_xor_si256(sw_load32(x + i), _mm256_set1_epi8(INT8_MIN)));
  for (; i < count; ++i)
    raised[i] = (uint8_t)(x[i] + 128);
}

/* It reads and writes into the slack. */
static inline void band_pair(const int8_t *padded, int32_t count, int32_t partner,
                             int element_bytes, int16_t *wide) {
  for (int32_t i = 0; i < count; i += 16) {
    const __m128i own = sw_load16(padded + i), next = sw_load16(padded + i + partner);
    if (element_bytes == 2) {
      sw_store32(wide + i,
                 _mm256_set_m128i(_mm_unpackhi_epi16(own, next), _mm_unpacklo_epi16(own, next)));
      continue;
    }
    sw_store32(wide + 2 * i, _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(own, next)));
    sw_store32(wide + 2 * i + 16, _mm256_cvtepi8_epi16(_mm_unpackhi_epi8(own, next)));
  }
}

/* Prepares one group's input for `rows` output rows, from `first_row` of one output plane. */
static inline void sw_band_fill(const sw_band *b, const sw_conv_params *p, int32_t plane,
                                int32_t first_row, int32_t rows, int32_t group, char *scratch) {
  const sw_conv_shape *s = &b->s;
  const int32_t n = plane / s->d.out, od = plane % s->d.out, top = first_row * s->h.stride;
  const int32_t in_rows = (int32_t)sw_conv_reach(&s->h, rows);
  const int32_t row = b->width * b->channels, pitch = s->w.in * s->in_channels * b->element_bytes;
  const int rows_as_given = s->groups == 1 && s->w.before == 0 && s->w.input_dilation == 1 &&
                            b->width == s->w.in && s->h.input_dilation == 1;
  int8_t *const padded = (int8_t *)scratch + b->padded_at;
  for (int32_t kd = 0; kd < s->d.taps; ++kd) {
    const int32_t d = sw_conv_source(&s->d, od * s->d.stride + kd * s->d.dilation);
    void *const wide = scratch + kd * b->in_rows * row * b->growth;
    const int8_t *narrow = padded;
    for (int32_t i = 0, taken; i < in_rows; i += taken) {
      const int32_t h = d < 0 ? -1 : sw_conv_source(&s->h, top + i);
      taken = 1;
      if (h < 0) {
        memset(padded + i * row, p->x_zero_point, (size_t)row);
        continue;
      }
      const int8_t *x = (const int8_t *)p->x.data + ((n * s->d.in + d) * s->h.in + h) * pitch +
                        group * b->channels;
      if (!rows_as_given) {
        band_pad_row(s, x, b->width, (size_t)b->channels, p->x_zero_point, padded + i * row);
        continue;
      }
      taken = sw_min(in_rows - i, s->h.in - h);
      if (taken == in_rows && !s->depthwise)
        narrow = x;
      else
        band_copy(padded + i * row, x, (size_t)(taken * row));
    }
    if (s->depthwise)
      band_pair(padded, in_rows * row, (int32_t)b->partner, b->element_bytes, wide);
    else if (b->element_bytes == 2)
      memcpy(wide, narrow, (size_t)(in_rows * row));
    else if (b->growth == 1)
      band_raise(narrow, in_rows * row, wide);
    else
      band_widen(narrow, in_rows * row, wide);
  }
}

#endif

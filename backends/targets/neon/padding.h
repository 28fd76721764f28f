/* A band's input, as the tiles read it: see band.h. */
#ifndef SW_NEON_PADDING_H
#define SW_NEON_PADDING_H

#include "band.h"

/* Writes each value `repeats` times, until `count` bytes or up to 15 more are written. */
SW_SHARED void repeat_over(int8_t *to, const int8_t *from, ptrdiff_t count, const int8_t *end,
                           int32_t repeats, int32_t bytes) {
  static const uint8_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const ptrdiff_t taken = 16 / (repeats * bytes) * bytes, given = taken * repeats;
  /* So small a number is divided by a multiply. */
  const uint8x16_t lane = vld1q_u8(lanes),
                   reciprocal = vdupq_n_u8((uint8_t)sw_ceil_div(128, repeats * bytes));
  const uint8x16_t value =
      vshrn_high_n_u16(vshrn_n_u16(vmull_u8(vget_low_u8(lane), vget_low_u8(reciprocal)), 7),
                       vmull_high_u8(lane, reciprocal), 7);
  const uint8x16_t sources =
      vmlaq_u8(vandq_u8(lane, vdupq_n_u8((uint8_t)(bytes - 1))), value, vdupq_n_u8((uint8_t)bytes));
  for (; count > 0; count -= given, to += given, from += taken)
    vst1q_s8(to, vqtbl1q_s8(sw_load_before(from, end), sources));
}

/* The next two write `count` bytes of each plane, or up to 15 more. */
SW_FOLDED void band_fill(const sw_band *b, int8_t *to, int8x16_t fill, ptrdiff_t count,
                         sw_scheme scheme) {
  if (scheme != INT8 && b->plane) {
    sw_fill_over(to, vdupq_n_s8(INT8_MIN), count);
    to += b->plane;
  }
  sw_fill_over(to, fill, count);
}

SW_FOLDED void band_copy(const sw_band *b, int8_t *to, const int8_t *from, ptrdiff_t count,
                         const int8_t *end, sw_scheme scheme) {
  if (scheme != INT8 && b->plane)
    sw_split_over(to, b->plane, from, count, end);
  else if (SW_UNLIKELY(b->repeats > 1))
    repeat_over(to, from, count, end, b->repeats, sw_value_bytes(scheme));
  else
    sw_copy_over(to, from, count, end);
}

SW_FOLDED void band_pad_row(const sw_band *b, const int8_t *x, const int8_t *end, int8x16_t fill,
                            int8_t *to, sw_scheme scheme) {
  const sw_conv_axis *w = &b->s.w;
  const ptrdiff_t pixel = b->pixel_bytes, pitch = b->s.in_channels * sw_value_bytes(scheme);
  const int32_t first = sw_min(sw_max(w->before, 0), b->width);
  const int32_t last = sw_max(sw_min(w->in + w->before, b->width), first);
  band_fill(b, to, fill, first * pixel, scheme);
  x += (first - w->before) * pitch;
  if (b->s.groups == 1) {
    band_copy(b, to + first * pixel, x, (last - first) * pixel, end, scheme);
  } else {
    ptrdiff_t at = first * pixel;
    /* A small group takes one vector of each plane, until that would read past the end. */
    for (; pixel <= 16 && at < last * pixel && end - x >= 32; at += pixel, x += pitch)
      if (scheme == INT8 || !b->plane)
        vst1q_s8(to + at, vld1q_s8(x));
      else
        sw_split_over(to + at, b->plane, x, 16, end);
    for (; at < last * pixel; at += pixel, x += pitch)
      band_copy(b, to + at, x, pixel, end, scheme);
  }
  band_fill(b, to + last * pixel, fill, (b->width - last) * pixel, scheme);
}

/* Writes rows [first, last) of the padded image `x`, or every `step`th of them. */
SW_SHARED void band_pad(const sw_band *restrict b, const int8_t *x, const int8_t *end,
                        int64_t first, int64_t last, int32_t step, int32_t zero_point, int8_t *to,
                        sw_scheme scheme) {
  const ptrdiff_t pitch = b->s.w.in * b->s.in_channels * sw_value_bytes(scheme);
  const ptrdiff_t row = (ptrdiff_t)b->width * b->pixel_bytes, height = b->s.h.in;
  const int8x16_t fill = vdupq_n_s8((int8_t)zero_point);
  SW_NOT_UNROLLED for (int64_t taken; first < last; first += taken, to += taken * row) {
    taken = step;
    if (first < 0 || first >= height) {
      band_fill(b, to, fill, row, scheme);
    } else if (b->rows_as_given) {
      const ptrdiff_t rows = step > 1 ? 1 : (taken = (last < height ? last : height) - first);
      band_copy(b, to, x + first * pitch, rows * row, end, scheme);
    } else {
      band_pad_row(b, x + first * pitch, end, fill, to, scheme);
    }
  }
}

/* One group's padded input, for `rows` output rows from `first_row`. */
SW_FOLDED const int8_t *sw_band_input(const sw_band *b, const sw_layer *p, int32_t image,
                                      int32_t first_row, int32_t rows, int32_t group,
                                      int8_t *padded, sw_scheme scheme) {
  const sw_conv_axis *d = &b->s.d, *h = &b->s.h;
  const int32_t bytes = sw_value_bytes(scheme);
  const ptrdiff_t pitch = b->s.w.in * b->s.in_channels * bytes;
  const int8_t *const data = p->x->data, *const end = data + b->s.batch * d->in * h->in * pitch;
  const int8_t *x = data + image / d->out * d->in * h->in * pitch + group * b->s.group_in * bytes;
  const int64_t first = (int64_t)first_row * h->stride - h->before;
  const int64_t last = first + sw_conv_reach(h, rows);
  /* A dense run is read in whole chunks, and a depthwise pixel in whole blocks. */
  const int32_t excess =
      bytes * (scheme == INT8 || !b->s.depthwise ? -(b->run_taps * b->s.group_in) & 3
                                                 : -b->s.in_channels & (b->s.block - 1));
  const int reads_values = scheme == INT8 ? !b->s.depthwise : !b->plane && b->repeats == 1;
  if (b->rows_as_given && reads_values && sw_is_planar(&b->s) && first >= 0 && last <= h->in &&
      last * pitch + excess <= end - x)
    return x + first * pitch;
  const ptrdiff_t slice = sw_conv_reach(h, b->rows) * b->width * b->pixel_bytes;
  SW_NOT_UNROLLED for (int32_t tap = 0; tap < d->taps; ++tap) {
    const int32_t source = sw_conv_source(d, image % d->out * d->stride + tap * d->dilation);
    /* A slice of padding has only rows above the image. One row of results reads no row between
     * its taps. */
    const int64_t above = source < 0 ? last : 0;
    band_pad(b, x + sw_max(source, 0) * h->in * pitch, end, first - above, last - above,
             rows == 1 ? h->dilation : 1, p->x_zero_point, padded + tap * slice, scheme);
  }
  return padded;
}

/* Writes one block's quads, up to the one at offset `last`. */
static inline void sw_band_quads(const sw_band *b, const int8_t *x, int8_t *quads, int32_t last) {
  const ptrdiff_t tap = b->tap_pitch, pitch = b->quad_stride * b->pixel_bytes;
  const int8_t *const end = quads + last;
  if (b->s.block == NARROW_BLOCK) {
    for (; quads <= end; quads += 32, x += pitch) {
      const int8x8x4_t taps = {
          {vld1_s8(x), vld1_s8(x + tap), vld1_s8(x + 2 * tap), vld1_s8(x + 3 * tap)}};
      vst4_s8(quads, taps);
    }
    return;
  }
  for (; quads <= end; quads += 64, x += pitch) {
    const int8x16x4_t taps = {
        {vld1q_s8(x), vld1q_s8(x + tap), vld1q_s8(x + 2 * tap), vld1q_s8(x + 3 * tap)}};
    vst4q_s8(quads, taps);
  }
}

#endif

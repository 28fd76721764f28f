/* The input side of a layer. The rows that a band of the output reads are padded into scratch. */
#ifndef SW_X86_BAND_H
#define SW_X86_BAND_H

#include "sw_phase.h"
#include "vectors.h"

/* Kernels read past a band, against zero weights or into lanes that are not stored. */
#define BAND_SLACK 128

static inline int64_t sw_aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

/* It writes into the slack. */
SW_INLINE void fill_bytes(char *to, ptrdiff_t bytes, sw_vector fill) {
  for (ptrdiff_t i = 0; i < bytes; i += VECTOR_BYTES) {
    sw_store(to + i, fill);
    __asm__("" : "+r"(i));
  }
}

/* The input's plane that tap `tap` of an output plane reads, or NULL for padding. */
static inline const char *sw_input_plane(const sw_conv_params *p, const sw_conv_shape *s,
                                         int32_t plane, int32_t tap) {
  const int32_t d = sw_conv_source(&s->d, plane % s->d.out * s->d.stride + tap * s->d.dilation);
  const int32_t size = s->h.in * s->w.in * s->in_channels;
  return d < 0 ? NULL : sw_values_at(&p->x, (plane / s->d.out * s->d.in + d) * size).data;
}

/* Padded rows from `top` on, of `width` pixels, with one group's channels XORed with `flip`. It
 * writes into the slack. */
static __attribute__((noinline, unused)) void sw_pad_rows(const sw_conv_params *p,
                                                          const sw_conv_shape *s, const char *plane,
                                                          int32_t group, int32_t top, int32_t rows,
                                                          int32_t width, uint8_t flip, char *to) {
  const sw_conv_axis h = s->h, w = s->w;
  const ptrdiff_t pitch = s->in_channels * p->x.element_bytes, pixel = pitch / s->groups,
                  row = width * pixel;
  /* Wider types have a zero point of 0, so one byte fills them too. */
  const sw_vector fill = VEC(set1_epi8)((char)(p->x_zero_point ^ flip));
  const int32_t first = sw_min(sw_max(w.before, 0), width),
                last = sw_max(sw_min(w.in + w.before, width), first);
  const int is_as_given = pixel == pitch && !w.before && width == w.in && !sw_is_transposed(s);
  for (int32_t i = 0, taken; i < rows; i += taken, to += taken * row) {
    const int32_t source = plane ? sw_conv_source(&h, top + i) : -1;
    taken = 1;
    if (source < 0) {
      fill_bytes(to, row, fill);
      continue;
    }
    const char *const x = plane + source * w.in * pitch + group * pixel;
    if (is_as_given) {
      taken = sw_min(rows - i, h.in - source);
      sw_copy(to, x, taken * row, flip);
    } else if (w.input_dilation == 1) {
      const ptrdiff_t together = pixel == pitch ? last - first : 1;
      fill_bytes(to, first * pixel, fill);
      for (ptrdiff_t k = first; k < last; k += together)
        sw_copy(to + k * pixel, x + (k - w.before) * pitch, together * pixel, flip);
      fill_bytes(to + last * pixel, (width - last) * pixel, fill);
    } else {
      for (int32_t k = 0; k < width; ++k) {
        const int32_t column = sw_conv_source(&w, k);
        if (column < 0)
          fill_bytes(to + k * pixel, pixel, fill);
        else
          sw_copy(to + k * pixel, x + column * pitch, pixel, flip);
      }
    }
  }
}

#endif

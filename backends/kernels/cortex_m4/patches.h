/* Gathers what three pixels' filters see, widened as tiles.h wants it. */
#ifndef CORTEX_M4_PATCHES_H
#define CORTEX_M4_PATCHES_H

#include "geometry.h"
#include "tiles.h"

/* Appends `steps` steps, at least one, from three sources at any alignment. */
INLINE uint32_t *widen(uint32_t *to, const int8_t *a, const int8_t *b, const int8_t *c,
                       int32_t steps) {
  __asm__ volatile("1: ldr r6, [%1], #4\n"
                   "ldr r8, [%2], #4\n"
                   "ldr r12, [%3], #4\n"
                   "sxtb16 r3, r6\n"
                   "sxtb16 r4, r8\n"
                   "sxtb16 r5, r12\n"
                   "sxtb16 r6, r6, ror #8\n"
                   "sxtb16 r8, r8, ror #8\n"
                   "sxtb16 r12, r12, ror #8\n"
                   "stm %0!, {r3-r6, r8, r12}\n"
                   "subs %4, %4, #1\n"
                   "bne 1b\n"
                   : "+r"(to), "+r"(a), "+r"(b), "+r"(c), "+r"(steps)
                   :
                   : "r3", "r4", "r5", "r6", "r8", "r12", "cc", "memory");
  return to;
}

/* A pixel's window. `first` is the index of its first tap, which may lie outside the input. */
typedef struct {
  int32_t top, left, first, is_inside;
} window;

/* Goes through the output pixels in order. */
typedef struct {
  int32_t image, row, column;
} cursor;

INLINE window next_window(const sw_conv_shape *s, cursor *at) {
  window w;
  w.top = at->row * s->h.stride - s->h.before;
  w.left = at->column * s->w.stride - s->w.before;
  w.first = ((at->image * s->h.in + w.top) * s->w.in + w.left) * s->in_channels;
  w.is_inside = (w.top | w.left | (s->h.in - 1 - w.top - (s->h.taps - 1) * s->h.dilation) |
                 (s->w.in - 1 - w.left - (s->w.taps - 1) * s->w.dilation)) >= 0;
  if (++at->column == s->w.out) {
    at->column = 0;
    if (++at->row == s->h.out)
      at->row = 0, ++at->image;
  }
  return w;
}

INLINE int has_adjacent_taps(const sw_conv_shape *s) {
  return s->groups == 1 && s->w.dilation == 1;
}

/* Straight from the input, when a tap is whole steps. `padding` is one tap of zero points. */
OUTLINED void widen_windows(const sw_conv_shape *s, const int8_t *x, const window *w,
                            const int8_t *padding, uint32_t *to) {
  const int32_t row_pitch = s->w.in * s->in_channels;
  if (w[0].is_inside & w[1].is_inside & w[2].is_inside && has_adjacent_taps(s)) {
    ROLLED for (int32_t rows = s->h.taps, at = 0; rows; --rows, at += s->h.dilation * row_pitch) {
      to = widen(to, x + w[0].first + at, x + w[1].first + at, x + w[2].first + at,
                 s->w.taps * s->group_in >> 2);
    }
    return;
  }
  ROLLED for (int32_t down = 0; down < s->h.taps * s->h.dilation; down += s->h.dilation) {
    ROLLED for (int32_t right = 0; right < s->w.taps * s->w.dilation; right += s->w.dilation) {
      const int32_t at = down * row_pitch + right * s->in_channels;
      const int8_t *from[TILE_PIXELS];
      for (int32_t i = 0; i < TILE_PIXELS; ++i)
        from[i] = is_within(&s->h, w[i].top + down) && is_within(&s->w, w[i].left + right)
                      ? x + (w[i].first + at)
                      : padding;
      to = widen(to, from[0], from[1], from[2], s->group_in >> 2);
    }
  }
}

INLINE void copy_rows(int8_t *to, int32_t to_pitch, const int8_t *from, int32_t from_pitch,
                      int32_t rows, int32_t bytes) {
  if (bytes < 4) {
    ROLLED for (; rows > 0; --rows, to += to_pitch, from += from_pitch) {
      to[0] = from[0], to[bytes >> 1] = from[bytes >> 1], to[bytes - 1] = from[bytes - 1];
    }
  } else if (bytes <= 12) {
    /* Words that overlap cover a short row without a loop. */
    const int32_t last = bytes - 4, middle = sw_min(last, 4);
    ROLLED for (; rows > 0; --rows, to += to_pitch, from += from_pitch) {
      store_word(to, load_word(from));
      store_word(to + middle, load_word(from + middle));
      store_word(to + last, load_word(from + last));
    }
  } else {
    ROLLED for (; rows > 0; --rows, to += to_pitch, from += from_pitch) {
      ROLLED for (int32_t i = 0; i < bytes - 4; i += 4) { store_word(to + i, load_word(from + i)); }
      store_word(to + bytes - 4, load_word(from + bytes - 4));
    }
  }
}

/* One pixel's patch as bytes, when its taps are adjacent. */
INLINE void copy_window(const sw_conv_shape *s, const int8_t *x, const window *w,
                        int32_t zero_point, int8_t *patch) {
  const int32_t channels = s->in_channels, run = s->w.taps * channels;
  const int32_t pitch = s->h.dilation * s->w.in * channels;
  int32_t first = w->first, rows = s->h.taps, bytes = run;
  if (!w->is_inside) {
    const span down = span_within(&s->h, w->top, s->h.dilation, s->h.taps);
    const span across = span_within(&s->w, w->left, 1, s->w.taps);
    fill_words(patch, s->steps, in_all_lanes(zero_point));
    if (!down.count || !across.count)
      return;
    patch += down.first * run + across.first * channels;
    first += down.first * pitch + across.first * channels;
    rows = down.count, bytes = across.count * channels;
  }
  copy_rows(patch, run, x + first, pitch, rows, bytes);
}

#endif

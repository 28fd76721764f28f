/* Sums of each channel over a window, rescaled. */
#ifndef SW_X86_SUMS_H
#define SW_X86_SUMS_H

#include "windows.h"

/* An int16 holds the sum of a piece of a window. A group of parts goes through a large window
 * together, while each piece is in the cache. */
enum { PIECE_TAPS = 128, GROUP_PARTS = 16 };

typedef struct {
  sw_window window;
  /* Where each sum starts. */
  int32_t offset;
  sw_factors factors;
  sw_bounds bounds;
} sw_summing;

/* Adds a piece's taps to four vectors of sums, or for int16 to two. */
SW_INLINE void sw_add_taps(sw_vector *sums, const sw_window *piece, const char *x, int part,
                           int bytes) {
  sw_vector even = sw_splat(0), odd = even;
  SW_FOR_EACH_TAP(*piece, tap) {
    const sw_vector values = sw_load_first(x + tap * bytes, part);
    if (bytes == 1) {
      even = VEC(add_epi16)(even, VEC(maddubs_epi16)(VEC(set1_epi16)(1), values));
      odd = VEC(add_epi16)(odd, VEC(srai_epi16)(values, 8));
    } else {
      even = VEC(add_epi32)(even, VEC(madd_epi16)(sw_splat(1), values));
      odd = VEC(add_epi32)(odd, VEC(srai_epi32)(values, 16));
    }
  }
  const sw_vector words[] = {VEC(unpacklo_epi16)(even, odd), VEC(unpackhi_epi16)(even, odd)};
  UNROLLED for (int i = 0; i < 4 / bytes; ++i) {
    const sw_vector own = words[i / 2];
    const sw_vector twice = i % 2 ? VEC(unpackhi_epi16)(own, own) : VEC(unpacklo_epi16)(own, own);
    const sw_vector wide = i ? VEC(unpackhi_epi32)(even, odd) : VEC(unpacklo_epi32)(even, odd);
    sums[i] = VEC(add_epi32)(sums[i], bytes == 1 ? VEC(srai_epi32)(twice, 16) : wide);
  }
}

/* Of `parts` parts from byte `first` of a pixel on. The pixel's last part starts at `last`. */
SW_INLINE void sw_sum_group(const sw_summing *s, const char *x, char *out, int32_t first,
                            int32_t last, int32_t parts, int is_small, int part, int bytes) {
  const sw_window *const w = &s->window;
  const sw_window rows = {0, {1, w->taps[0], w->taps[1]}, {0, w->pitch[0], w->pitch[1]}, 0, 0};
  sw_vector sums[GROUP_PARTS][4];
  for (int32_t i = 0; i < parts; ++i)
    sums[i][0] = sums[i][1] = sums[i][2] = sums[i][3] = sw_splat(s->offset);
  if (is_small) {
    sw_add_taps(sums[0], w, x + sw_min(first, last), part, bytes);
  } else {
    SW_FOR_EACH_TAP(rows, row) {
      for (ptrdiff_t done = 0; done < w->taps[2]; done += PIECE_TAPS) {
        const int32_t taps = sw_min(w->taps[2] - (int32_t)done, PIECE_TAPS);
        const sw_window piece = {0, {1, 1, taps}, {0, 0, w->pitch[2]}, 0, 0};
        const char *const from = x + (row + done * w->pitch[2]) * bytes;
        for (int32_t i = 0; i < parts; ++i)
          sw_add_taps(sums[i], &piece, from + sw_min(first + i * part, last), part, bytes);
      }
    }
  }
  for (int32_t i = 0; i < parts; ++i)
    sw_store_first(out + sw_min(first + i * part, last),
                   sw_rescale_and_pack(sums[i], &s->factors, &s->bounds, bytes), part);
}

SW_INLINE void sw_sum_parts(const sw_summing *s, const char *x, char *out, int32_t pixel_bytes,
                            int part, int bytes) {
  const int32_t last = pixel_bytes - part;
  if (s->window.inside <= PIECE_TAPS)
    for (int32_t first = 0; first < pixel_bytes; first += part)
      sw_sum_group(s, x, out, first, last, 1, 1, part, bytes);
  else
    for (int32_t first = 0, parts; first < pixel_bytes; first += parts * part) {
      parts = sw_min(sw_ceil_div(pixel_bytes - first, part), GROUP_PARTS);
      sw_sum_group(s, x, out, first, last, parts, 0, part, bytes);
    }
}

/* Of the window whose first tap is at `x`. */
static void sw_sum_window(const sw_summing *s, sw_values x, char *out, int32_t channels) {
  SW_BY_PART(channels * x.bytes, x.bytes, sw_sum_parts, s, x.data, out, channels * x.bytes);
}

#endif

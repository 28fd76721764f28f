/* Sums of each channel over a window, rescaled. */
#ifndef SW_X86_SUMS_H
#define SW_X86_SUMS_H

#include "windows.h"

/* An int16 holds the sum of so many int8 values. */
enum { MOST_BYTE_TERMS = 256 };

typedef struct {
  sw_window window;
  /* Where each sum starts. */
  int32_t offset;
  sw_factors factors;
  sw_bounds bounds;
} sw_summing;

/* Adds the sums of the even channels and of the odd ones, and clears them. */
SW_INLINE void sw_flush(sw_vector *sums, sw_vector *even, sw_vector *odd, int bytes) {
  UNROLLED for (int i = 0; i < 2; ++i) {
    if (bytes == 1) {
      const sw_vector both =
          i ? VEC(unpackhi_epi16)(*even, *odd) : VEC(unpacklo_epi16)(*even, *odd);
      sums[2 * i] =
          VEC(add_epi32)(sums[2 * i], VEC(srai_epi32)(VEC(unpacklo_epi16)(both, both), 16));
      sums[2 * i + 1] =
          VEC(add_epi32)(sums[2 * i + 1], VEC(srai_epi32)(VEC(unpackhi_epi16)(both, both), 16));
    } else {
      sums[i] = VEC(add_epi32)(sums[i], i ? VEC(unpackhi_epi32)(*even, *odd)
                                          : VEC(unpacklo_epi32)(*even, *odd));
    }
  }
  *even = *odd = sw_splat(0);
}

SW_INLINE sw_vector sw_sum_part(const sw_summing *s, const char *x, int part, int bytes) {
  sw_vector sums[4], even = sw_splat(0), odd = even;
  int32_t room = MOST_BYTE_TERMS;
  UNROLLED for (int i = 0; i < 4; ++i) sums[i] = sw_splat(s->offset);
  SW_FOR_EACH_TAP(s->window, tap) {
    const sw_vector values = sw_load_first(x + tap * bytes, part);
    if (bytes == 1) {
      even = VEC(add_epi16)(even, VEC(maddubs_epi16)(VEC(set1_epi16)(1), values));
      odd = VEC(add_epi16)(odd, VEC(srai_epi16)(values, 8));
      if (__builtin_expect(!--room, 0))
        sw_flush(sums, &even, &odd, 1), room = MOST_BYTE_TERMS;
    } else {
      even = VEC(add_epi32)(even, VEC(madd_epi16)(sw_splat(1), values));
      odd = VEC(add_epi32)(odd, VEC(srai_epi32)(values, 16));
    }
  }
  sw_flush(sums, &even, &odd, bytes);
  return sw_rescale_and_pack(sums, &s->factors, &s->bounds, bytes);
}

SW_INLINE void sw_sum_parts(const sw_summing *s, const char *x, char *out, int32_t pixel_bytes,
                            int part, int bytes) {
  for (int32_t next = 0; next < pixel_bytes; next += part) {
    const int32_t at = sw_min(next, pixel_bytes - part);
    sw_store_first(out + at, sw_sum_part(s, x + at, part, bytes), part);
  }
}

/* Of the window whose first tap is at `x`. */
static void sw_sum_window(const sw_summing *s, sw_values x, char *out, int32_t channels) {
  SW_BY_PART(channels * x.bytes, x.bytes, sw_sum_parts, s, x.data, out, channels * x.bytes);
}

#endif

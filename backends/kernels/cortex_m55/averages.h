/* What average pooling and reductions share. */
#ifndef CORTEX_M55_AVERAGES_H
#define CORTEX_M55_AVERAGES_H

#include "output.h"

INLINE factors mean_factors(int32_t multiplier, int32_t shift, int32_t count) {
  const sw_factor factor = sw_divide_factor(multiplier, shift, count);
  return factors_of(vdupq_n_s32(factor.multiplier), vdupq_n_s32(factor.shift));
}

/* Adds four channels of `count` pixels that are `pitch` apart. */
INLINE int32x4_t add_pixels(int32x4_t sums, const int8_t *x, int32_t count, int32_t pitch,
                            mve_pred16_t lanes) {
#pragma GCC unroll 1
  for (; count > 0; --count, x += pitch)
    sums = vaddq_s32(sums, vldrbq_z_s32(x, lanes));
  return sums;
}

#endif

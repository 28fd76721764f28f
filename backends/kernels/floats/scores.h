/* The passes of a masked softmax over one row. */
#ifndef SW_FLOATS_SCORES_H
#define SW_FLOATS_SCORES_H

#include "functions.h"
#include "sw_mask.h"

/* What a mask with values of `bytes` adds to `count` scores, from `first` on. */
FLOAT_INLINE floats mask_values(const sw_mask_row *mask, int bytes, int32_t first, int32_t count) {
  if (bytes == 4)
    return floats_load_some((const float *)mask->data + first, count, 0);
  if (count >= FLOAT_LANES)
    return floats_load_mask(mask->data + first);
  char few[FLOAT_LANES] = {0};
  for (int32_t i = 0; i < count; ++i)
    few[i] = mask->data[first + i];
  return floats_load_mask(few);
}

/* With `bytes` of 0, the mask adds the same to every score. */
FLOAT_INLINE float mask_scores_by(const float *x, float *out, float scale, sw_mask_row mask,
                                  int bytes) {
  const floats factor = floats_splat(scale), same = floats_splat(sw_mask_value(&mask, 0));
  floats best = floats_splat(-FLT_MAX);
  FLOATS_FOR_EACH(mask.visible, {
    const floats added = bytes ? mask_values(&mask, bytes, i, n) : same;
    const floats score = floats_fma(floats_load_some(x + i, n, 0), factor, added);
    floats_store_some(out + i, score, n);
    best = floats_max(n < FLOAT_LANES ? floats_load_few(out + i, n, -FLT_MAX) : score, best);
  });
  return floats_largest(best);
}

/* Scales and masks the visible scores, and returns the greatest. */
FLOAT_INLINE float mask_scores(const float *x, float *out, float scale, sw_mask_row mask) {
  if (!mask.bytes || !mask.stride)
    return mask_scores_by(x, out, scale, mask, 0);
  return mask.bytes == 1 ? mask_scores_by(x, out, scale, mask, 1)
                         : mask_scores_by(x, out, scale, mask, 4);
}

/* Turns the scores into weights, with zeros after the visible ones. Returns the factor that makes
 * them sum to 1, or 0 for a row with nothing to attend to. */
FLOAT_INLINE float weigh_scores(float *scores, int32_t visible, int32_t length, float best) {
  floats sums = floats_splat(0.0f);
  FLOATS_FOR_EACH(visible, {
    const floats weights =
        floats_exp(floats_load_some(scores + i, n, -FLT_MAX * 2) - floats_splat(best));
    floats_store_some(scores + i, weights, n);
    sums = sums + weights;
  });
  if (visible < length)
    memset(scores + visible, 0, sizeof(float) * (size_t)(length - visible));
  const float sum = floats_total(sums);
  return sum == 0 ? 0 : 1 / sum;
}

FLOAT_INLINE void scale_row(const float *from, float *to, int32_t count, float factor) {
  FLOATS_FOR_EACH(
      count, floats_store_some(to + i, floats_load_some(from + i, n, 0) * floats_splat(factor), n));
}

#endif

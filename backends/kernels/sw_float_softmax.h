/* A masked softmax in float32. Its reductions keep `LANES` partial results, so they vectorize. */
#ifndef SW_FLOAT_SOFTMAX_H
#define SW_FLOAT_SOFTMAX_H

#include "sw_float.h"
#include "sw_mask.h"
#include "sw_ops.h"

#define LANES 16

static inline float sw_combine(float a, float b, int largest) {
  return !largest ? a + b : b > a ? b : a;
}

static inline float sw_fold(const float *values, int32_t count, float start, int largest) {
  float lanes[LANES], result = start;
  int32_t i = 0;
  for (int lane = 0; lane < LANES; ++lane)
    lanes[lane] = start;
  for (; count - i >= LANES; i += LANES)
    for (int lane = 0; lane < LANES; ++lane)
      lanes[lane] = sw_combine(lanes[lane], values[i + lane], largest);
  for (; i < count; ++i)
    result = sw_combine(result, values[i], largest);
  for (int lane = 0; lane < LANES; ++lane)
    result = sw_combine(result, lanes[lane], largest);
  return result;
}

static inline void sw_float_softmax_rows(const sw_float_softmax_params *p, int32_t begin,
                                         int32_t end) {
  const int32_t length = sw_last_size(&p->x);
  const float scale = p->scale;
  for (int32_t row = begin; row < end; ++row) {
    const sw_mask_row mask = sw_mask_row_at(&p->x, &p->mask, p->causal, row);
    const float *x = (const float *)p->x.data + row * length;
    float *out = (float *)p->out.data + row * length;
    if (mask.bytes || mask.visible < length)
      for (int32_t i = 0; i < length; ++i)
        out[i] = x[i] * scale + sw_mask_value(&mask, i);
    else
      for (int32_t i = 0; i < length; ++i)
        out[i] = x[i] * scale;
    const float best = sw_fold(out, length, -FLT_MAX, 1);
    for (int32_t i = 0; i < length; ++i)
      out[i] = sw_exp(out[i] - best);
    /* A row with nothing to attend to sums to 0, and stays 0. */
    const float sum = sw_fold(out, length, 0, 0), share = sum == 0 ? 0 : 1 / sum;
    for (int32_t i = 0; i < length; ++i)
      out[i] *= share;
  }
}

#endif

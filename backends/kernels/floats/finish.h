/* What a float convolution does to its results while they are in cache. */
#ifndef SW_FLOATS_FINISH_H
#define SW_FLOATS_FINISH_H

#include "functions.h"
#include "sw_float_conv.h"

FLOAT_INLINE floats floats_activate(floats x, int activation) {
  switch (activation) {
  case SW_RELU:
    return floats_max(floats_splat(0.0f), x);
  case SW_GELU:
    return floats_gelu(x);
  case SW_TANH_GELU:
    return floats_gated(x, 1.595769122f, 0.071354816f);
  case SW_QUICK_GELU:
    return floats_gated(x, 1.702f, 0.0f);
  default:
    return floats_gated(x, 1.0f, 0.0f);
  }
}

FLOAT_INLINE void floats_activate_all(float *out, int32_t count, int activation) {
  FLOATS_FOR_EACH(
      count,
      floats_store_some(out + i, floats_activate(floats_load_some(out + i, n, 0), activation), n));
}

/* Applies the activation to `count` stored results from `first` on, and then adds the residual. */
FLOAT_INLINE void sw_float_finish(const sw_float_conv_params *p, int32_t first, int32_t count) {
  float *out = (float *)p->out.data + first;
  if (p->activation == SW_GELU)
    floats_activate_all(out, count, SW_GELU);
  else if (p->activation)
    floats_activate_all(out, count, p->activation);
  if (p->residual.data) {
    const float *added = (const float *)p->residual.data + first;
    FLOATS_FOR_EACH(
        count,
        floats_store_some(out + i,
                          floats_load_some(out + i, n, 0) + floats_load_some(added + i, n, 0), n));
  }
}

#endif

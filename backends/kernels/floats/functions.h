/* Exponentials and activations, over a set's primitives. Each keeps a NaN. */
#ifndef SW_FLOATS_FUNCTIONS_H
#define SW_FLOATS_FUNCTIONS_H

#include "sw_kernel.h"

/* The first `count` lanes, or all of them. */
FLOAT_INLINE floats floats_load_some(const float *from, int32_t count, float fill) {
  return count >= FLOAT_LANES ? floats_load(from) : floats_load_few(from, count, fill);
}
FLOAT_INLINE void floats_store_some(float *to, floats v, int32_t count) {
  if (count >= FLOAT_LANES)
    floats_store(to, v);
  else
    floats_store_few(to, v, count);
}

/* Runs the statement for each vector of `count` values: `n` of them from `i` on. For whole vectors
 * `n` is a constant. */
#define FLOATS_FOR_EACH(count, ...)                                                                \
  do {                                                                                             \
    int32_t i = 0;                                                                                 \
    for (const int32_t n = FLOAT_LANES; i <= (count) - n; i += n)                                  \
      __VA_ARGS__;                                                                                 \
    if (FLOAT_LANES > 1 && i < (count)) {                                                          \
      const int32_t n = (count) % FLOAT_LANES;                                                     \
      __VA_ARGS__;                                                                                 \
    }                                                                                              \
  } while (0)

/* One step of Horner's rule. */
FLOAT_INLINE floats floats_step(floats series, floats x, float coefficient) {
  return floats_fma(series, x, floats_splat(coefficient));
}

/* e^x for x <= 89, to about 2e-7 near 0. It gives 0 below -87.7, and infinity above 88.4. */
FLOAT_INLINE floats floats_exp(floats x) {
  /* Adding this rounds to an integer, and leaves a biased exponent in the lowest bits. */
  const floats rounder = floats_splat(12582912.0f + 127);
  x = floats_max(floats_splat(-88.0f), x);
  const floats biased = floats_fma(x, floats_splat(1.44269504f), rounder);
  const floats r = floats_fma(biased - rounder, floats_splat(-0.693147181f), x);
  floats series = floats_step(floats_splat(0.008290293f), r, 0.04189812f);
  series = floats_step(floats_step(series, r, 0.166676376f), r, 0.499991481f);
  series = floats_step(floats_step(series, r, 0.999999706f), r, 1.0f);
  return series * floats_to_exponent(biased);
}

/* A minimax fit to the logarithm of the normal distribution's tail. The result is within 3e-7. */
FLOAT_INLINE floats floats_gelu(floats x) {
  const floats z = floats_min(floats_splat(14.0f), floats_max(-x, x));
  floats series = floats_step(floats_splat(1.841935071e-5f), z, -4.928365916e-4f);
  series = floats_step(floats_step(series, z, 5.465934639e-3f), z, -3.680973187e-2f);
  series = floats_step(floats_step(series, z, -0.318155822f), z, -0.7979009064f);
  const floats tail = floats_exp(floats_step(series, z, -0.693147181f));
  return floats_fma(-z, tail, floats_max(floats_splat(0.0f), x));
}

/* x * sigmoid(linear * x + cubic * x^3). */
FLOAT_INLINE floats floats_gated(floats x, float linear, float cubic) {
  const floats power = x * floats_step(x * floats_splat(-cubic), x, -linear);
  return x / (floats_splat(1.0f) + floats_exp(floats_min(floats_splat(89.0f), power)));
}

#endif

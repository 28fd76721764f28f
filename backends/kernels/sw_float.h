/* float32 arithmetic with no C library, for the ops whose activations stay float. */
#ifndef SW_FLOAT_H
#define SW_FLOAT_H

#include "sw_kernel.h"

static inline float sw_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* Of a finite fp16 value. Scaling by 2^112 mends the exponent, of subnormals too. */
static inline float sw_from_half(uint16_t half) {
  return sw_from_bits((uint32_t)(half & 0x8000) << 16 | (uint32_t)(half & 0x7FFF) << 13) * 0x1p112f;
}

/* One entry of a tensor of int8, fp16 or float32 weights. */
static inline float sw_weight(const sw_tensor *weights, int32_t i) {
  if (weights->element_bytes == 2)
    return sw_from_half(((const uint16_t *)weights->data)[i]);
  return weights->element_bytes == 1 ? ((const int8_t *)weights->data)[i]
                                     : ((const float *)weights->data)[i];
}

/* Half to even, for magnitudes below 2^22. */
static inline float sw_round(float x) { return x + 12582912.0f - 12582912.0f; }

#endif

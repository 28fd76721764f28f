/* The one arithmetic of every kernel. backends/arithmetic.py is the same in Python. */
#ifndef SW_MATH_H
#define SW_MATH_H

#include "sw_kernel.h"

/* multiplier / 2^(31 + shift) */
typedef struct {
  int32_t multiplier, shift;
} sw_factor;

/* Rounds once, half up. */
static inline int32_t sw_rescale(int32_t sum, int32_t multiplier, int32_t shift) {
  if (shift < 1) {
    const int64_t wide = sum * ((int64_t)1 << (1 - shift));
    sum = wide > INT32_MAX ? INT32_MAX : wide < INT32_MIN ? INT32_MIN : (int32_t)wide;
    shift = 1;
  }
  return (int32_t)(((int64_t)sum * multiplier + ((int64_t)1 << (30 + shift))) >> (31 + shift));
}

static inline int8_t sw_saturate(int32_t steps, int32_t zero_point, int32_t low, int32_t high) {
  return (int8_t)sw_min(sw_max(steps + zero_point, low), high);
}

/* Long division, since small cores have no 64-bit divide. */
static inline sw_factor sw_divide_factor(int32_t multiplier, int32_t shift, int32_t count) {
  const uint32_t divisor = (uint32_t)sw_max(count, 1);
  uint32_t quotient = (uint32_t)multiplier / divisor, rest = (uint32_t)multiplier % divisor;
  for (uint32_t bits = divisor; bits > 1 && shift < 31; bits >>= 1, ++shift) {
    quotient <<= 1;
    rest <<= 1;
    if (rest >= divisor) {
      rest -= divisor;
      ++quotient;
    }
  }
  const sw_factor factor = {(int32_t)quotient, shift};
  return factor;
}

static inline int8_t sw_quantize(float x, float reciprocal, int32_t zero_point, int32_t low,
                                 int32_t high) {
  /* Adding 1.5 * 2^23 leaves no fraction bits, so it rounds half to even without libm. */
  const float magic = 12582912.0f, limit = 512.0f;
  float steps = x * reciprocal;
  steps = steps != steps ? 0.0f : steps < -limit ? -limit : steps > limit ? limit : steps;
  const float shifted = steps + magic;
  return sw_saturate((int32_t)shifted - (int32_t)magic, zero_point, low, high);
}

static inline int sw_is_int8(int32_t value) { return value >= INT8_MIN && value <= INT8_MAX; }
static inline int sw_is_shift(int32_t shift) { return shift >= -30 && shift <= 31; }

static inline const char *sw_check_output(int32_t zero_point, int32_t low, int32_t high) {
  SW_REQUIRE(sw_is_int8(zero_point) && sw_is_int8(low) && sw_is_int8(high) && low <= high,
             "the output's zero point and bounds must be int8, with low <= high");
  return NULL;
}

static inline const char *sw_check_scaling(int32_t zero_point, int32_t multiplier, int32_t shift) {
  SW_REQUIRE(sw_is_int8(zero_point), "zero points must be int8");
  SW_REQUIRE(multiplier >= 0 && sw_is_shift(shift), "the multiplier or the shift is out of range");
  return NULL;
}

#endif

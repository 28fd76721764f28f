/* Loads and stores that stay inside a buffer, sums, and the output stage. None needs alignment. */
#ifndef SW_NEON_VECTORS_H
#define SW_NEON_VECTORS_H

#ifndef __aarch64__
#error "These kernels need AArch64."
#endif

#include "dots.h"
#include "sw_math.h"

#define SW_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
/* An array of vectors stays in registers only if every loop over it is unrolled. GCC ignores
 * this, with a warning, if the loop's condition has a branch. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

static inline const int8_t *sw_end_of(const sw_tensor *tensor) {
  return (const int8_t *)tensor->data + sw_elements(tensor) * tensor->element_bytes;
}

/* 16 bytes, with zeros in place of those from `end` on. */
SW_FOLDED int8x16_t sw_load_before(const int8_t *from, const int8_t *end) {
  if (!SW_UNLIKELY(end - from < 16))
    return vld1q_s8(from);
  int8x16_t bytes = vdupq_n_s8(0);
  while (end > from)
    bytes = vextq_s8(vld1q_dup_s8(--end), bytes, 15);
  return bytes;
}

/* Four values, then zeros. */
SW_FOLDED int8x16_t sw_load_chunk(const int8_t *from) {
  int32_t four;
  memcpy(&four, from, sizeof four);
  return vreinterpretq_s8_s32(vsetq_lane_s32(four, vdupq_n_s32(0), 0));
}

/* Stores the first `count` bytes, or all 16. */
SW_FOLDED void sw_store_first(int8_t *to, int8x16_t bytes, int32_t count) {
  if (!SW_UNLIKELY(count < 16)) {
    vst1q_s8(to, bytes);
    return;
  }
  if (count & 8) {
    vst1_s8(to, vget_low_s8(bytes));
    to += 8, bytes = vextq_s8(bytes, bytes, 8);
  }
  uint64_t rest = vgetq_lane_u64(vreinterpretq_u64_s8(bytes), 0);
  UNROLLED for (int bit = 2; bit >= 0; --bit) {
    const size_t piece = (size_t)1 << bit;
    if (count >> bit & 1) {
      memcpy(to, &rest, piece);
      to += piece, rest >>= 8 * piece;
    }
  }
}

/* The next two write up to 15 bytes too many, so they are for scratch. */
SW_FOLDED void sw_fill_over(int8_t *to, int8x16_t value, ptrdiff_t count) {
  for (ptrdiff_t i = 0; i < count; i += 16)
    vst1q_s8(to + i, value);
}

SW_FOLDED void sw_copy_over(int8_t *to, const int8_t *from, ptrdiff_t count, const int8_t *end) {
  for (; count >= 32; count -= 32, from += 32, to += 32) {
    const int8x16_t first = vld1q_s8(from), second = vld1q_s8(from + 16);
    vst1q_s8(to, first), vst1q_s8(to + 16, second);
  }
  for (; count > 0; count -= 16, from += 16, to += 16)
    vst1q_s8(to, sw_load_before(from, end));
}

static inline int32_t sw_sum_row(const int8_t *x, int32_t count) {
  int32x4_t sums = vdupq_n_s32(0);
  for (; count >= 16; count -= 16, x += 16)
    sums = sw_add_fours(sums, vld1q_s8(x));
  int32_t total = vaddvq_s32(sums);
  while (count-- > 0)
    total += *x++;
  return total;
}

/* Adds `count` rows of 16 bytes, `pitch` apart, to a sum for each column. `is_inside` is a
 * constant, and says that no row passes `end`. */
SW_FOLDED void sw_sum_columns(int32x4_t sums[4], const int8_t *x, int32_t count, ptrdiff_t pitch,
                              const int8_t *end, int is_inside) {
  /* An int16 holds the sum of this many. */
  const int32_t chunk = 256;
  for (ptrdiff_t at = 0; count > 0; count -= chunk) {
    int16x8_t low = vdupq_n_s16(0), high = low;
    SW_ROLLED for (int32_t left = sw_min(count, chunk); left > 0; --left, at += pitch) {
      const int8x16_t row = is_inside ? vld1q_s8(x + at) : sw_load_before(x + at, end);
      low = vaddw_s8(low, vget_low_s8(row)), high = vaddw_high_s8(high, row);
    }
    sums[0] = vaddw_s16(sums[0], vget_low_s16(low)), sums[1] = vaddw_high_s16(sums[1], low);
    sums[2] = vaddw_s16(sums[2], vget_low_s16(high)), sums[3] = vaddw_high_s16(sums[3], high);
  }
}

/* `sw_rescale` for four lanes. Both shifts are to the left, so `shrink` is negative. */
typedef struct {
  int32x4_t multiplier, shrink, grow;
} sw_factors;

SW_FOLDED sw_factors sw_factors_of(int32x4_t multiplier, int32x4_t shift) {
  const int32x4_t right = vmaxq_s32(shift, vdupq_n_s32(1));
  const sw_factors factors = {multiplier, vnegq_s32(right), vsubq_s32(right, shift)};
  return factors;
}

SW_FOLDED sw_factors sw_same_factors(sw_factor factor) {
  return sw_factors_of(vdupq_n_s32(factor.multiplier), vdupq_n_s32(factor.shift));
}

/* It changes only the lanes whose shift is below 1. */
SW_FOLDED int32x4_t sw_grow(int32x4_t sums, const sw_factors *factors) {
  return vqshlq_s32(sums, factors->grow);
}

/* SQDMULH truncates, so SRSHL is the only rounding. */
SW_FOLDED int32x4_t sw_shrink(int32x4_t sums, const sw_factors *factors) {
  return vrshlq_s32(vqdmulhq_s32(sums, factors->multiplier), factors->shrink);
}

typedef struct {
  int16x8_t zero_point;
  int8x16_t low, high;
} sw_bounds;

SW_FOLDED sw_bounds sw_bounds_of(int32_t zero_point, int32_t low, int32_t high) {
  const sw_bounds bounds = {vdupq_n_s16((int16_t)zero_point), vdupq_n_s8((int8_t)low),
                            vdupq_n_s8((int8_t)high)};
  return bounds;
}

/* `sw_saturate` for 16 lanes. */
SW_FOLDED int8x16_t sw_narrow(const int32x4_t steps[4], const sw_bounds *bounds) {
  int16x8_t halves[2];
  UNROLLED for (int i = 0; i < 2; ++i) {
    halves[i] =
        vqaddq_s16(vqmovn_high_s32(vqmovn_s32(steps[2 * i]), steps[2 * i + 1]), bounds->zero_point);
  }
  const int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(halves[0]), halves[1]);
  return vminq_s8(vmaxq_s8(bytes, bounds->low), bounds->high);
}

/* The whole output stage, for 16 sums with one factor. */
SW_FOLDED int8x16_t sw_finish(const int32x4_t sums[4], const sw_factors *factors,
                              const sw_bounds *bounds) {
  int32x4_t steps[4];
  UNROLLED for (int i = 0; i < 4; ++i) { steps[i] = sw_shrink(sw_grow(sums[i], factors), factors); }
  return sw_narrow(steps, bounds);
}

#endif

/* Sums of four neighbouring bytes' products: SDOT, or the same sums on a CPU without it. */
#ifndef SW_NEON_DOTS_H
#define SW_NEON_DOTS_H

#include "sw_hints.h"
#include <arm_neon.h>

#ifdef __ARM_FEATURE_DOTPROD
#define SW_HAS_SDOT 1
#define sw_dot vdotq_s32
#define sw_dot_lane vdotq_laneq_s32

SW_FOLDED int32x4_t sw_add_fours(int32x4_t sums, int8x16_t bytes) {
  return vdotq_s32(sums, bytes, vdupq_n_s8(1));
}
#else
#define SW_HAS_SDOT 0

SW_FOLDED int32x4_t sw_dot(int32x4_t sums, int8x16_t a, int8x16_t b) {
  const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b)), high = vmull_high_s8(a, b);
  return vpadalq_s16(vpadalq_s16(sums, vuzp1q_s16(low, high)), vuzp2q_s16(low, high));
}

#define sw_dot_lane(sums, a, b, lane)                                                              \
  sw_dot(sums, a, vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(b), lane)))

SW_FOLDED int32x4_t sw_add_fours(int32x4_t sums, int8x16_t bytes) {
  return vpadalq_s16(sums, vpaddlq_s8(bytes));
}
#endif

#endif

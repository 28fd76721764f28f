/* The primitives of kernels/floats/portable.h. */
#ifndef SW_NEON_FLOATS_H
#define SW_NEON_FLOATS_H

#include <float.h>

#include "vectors.h"

#define FLOAT_LANES 4
#define FLOAT_VECTORS 4
#define FLOAT_SQUARE 4
#define FLOAT_INLINE SW_FOLDED
#define FLOAT_UNROLLED UNROLLED

typedef float32x4_t floats;

FLOAT_INLINE floats floats_splat(float value) { return vdupq_n_f32(value); }
FLOAT_INLINE floats floats_load(const float *from) { return vld1q_f32(from); }
FLOAT_INLINE void floats_store(float *to, floats v) { vst1q_f32(to, v); }

FLOAT_INLINE floats floats_load_few(const float *from, int32_t count, float fill) {
  floats v = floats_splat(fill);
  if (count > 0)
    v = vld1q_lane_f32(from, v, 0);
  if (count > 1)
    v = vld1q_lane_f32(from + 1, v, 1);
  return count > 2 ? vld1q_lane_f32(from + 2, v, 2) : v;
}

FLOAT_INLINE void floats_store_few(float *to, floats v, int32_t count) {
  if (count > 0)
    vst1q_lane_f32(to, v, 0);
  if (count > 1)
    vst1q_lane_f32(to + 1, v, 1);
  if (count > 2)
    vst1q_lane_f32(to + 2, v, 2);
}

FLOAT_INLINE floats floats_load_mask(const char *bytes) {
  const int8x8_t four = vget_low_s8(sw_load_chunk((const int8_t *)bytes));
  const uint32x4_t is_hidden = vceqzq_s32(vmovl_s16(vget_low_s16(vmovl_s8(four))));
  return vreinterpretq_f32_u32(
      vandq_u32(is_hidden, vreinterpretq_u32_f32(floats_splat(-FLT_MAX * 2))));
}

FLOAT_INLINE floats floats_fma(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
FLOAT_INLINE floats floats_max(floats a, floats b) { return vmaxq_f32(a, b); }
FLOAT_INLINE floats floats_min(floats a, floats b) { return vminq_f32(a, b); }

FLOAT_INLINE floats floats_to_exponent(floats v) {
  return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(v), 23));
}

FLOAT_INLINE float floats_total(floats v) { return vaddvq_f32(v); }
FLOAT_INLINE float floats_largest(floats v) { return vmaxvq_f32(v); }

FLOAT_INLINE float float_root(float value) {
  return vget_lane_f32(vsqrt_f32(vdup_n_f32(value)), 0);
}

FLOAT_INLINE void floats_transpose(const float *from, ptrdiff_t from_pitch, float *to,
                                   ptrdiff_t to_pitch) {
  UNROLLED for (int half = 0; half < 2; ++half) {
    floats pairs[2];
    UNROLLED for (int r = 0; r < 2; ++r) {
      const floats a = floats_load(from + r * from_pitch);
      const floats b = floats_load(from + (r + 2) * from_pitch);
      pairs[r] = half ? vzip2q_f32(a, b) : vzip1q_f32(a, b);
    }
    floats_store(to + 2 * half * to_pitch, vzip1q_f32(pairs[0], pairs[1]));
    floats_store(to + (2 * half + 1) * to_pitch, vzip2q_f32(pairs[0], pairs[1]));
  }
}

#endif

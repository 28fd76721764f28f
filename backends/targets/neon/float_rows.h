/* The rows of a layer with float activations, and their quantizing at run time. */
#ifndef SW_NEON_FLOAT_ROWS_H
#define SW_NEON_FLOAT_ROWS_H

#include "schemes.h"
#include "sw_float_conv.h"

SW_FOLDED int32_t sw_float_rows(const sw_float_conv_params *p) {
  return sw_product(&p->out.shape, 0, p->out.shape.count - 1);
}

/* For a few. It is not a call, which would have a tile spill its sums. */
SW_FOLDED void sw_copy_floats(float *to, const float *from, int32_t count) {
  SW_NOT_UNROLLED for (int32_t i = 0; i < count; ++i) {
    float value = from[i];
    __asm__("" : "+w"(value));
    to[i] = value;
  }
}

/* A value is `scale` times the sum of its byte and `offset`. */
typedef struct {
  float scale;
  int32_t offset;
} sw_row_scale;

SW_FOLDED sw_row_range range_of_row(const float *row, int32_t length) {
  float32x4_t lows = vdupq_n_f32(0), highs = lows;
  int32_t k = 0;
  SW_NOT_UNROLLED for (; length - k >= 16; k += 16) {
    const float32x4_t a = vld1q_f32(row + k), b = vld1q_f32(row + k + 4);
    const float32x4_t c = vld1q_f32(row + k + 8), d = vld1q_f32(row + k + 12);
    lows = vminq_f32(lows, vminq_f32(vminq_f32(a, b), vminq_f32(c, d)));
    highs = vmaxq_f32(highs, vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d)));
  }
  float least = vminvq_f32(lows), most = vmaxvq_f32(highs);
  /* A NaN counts as 0, but the vectors keep it. */
  if (SW_UNLIKELY(least != least))
    k = 0, least = most = 0;
  SW_NOT_UNROLLED for (; k < length; ++k) {
    least = row[k] < least ? row[k] : least, most = row[k] > most ? row[k] : most;
  }
  return sw_row_range_of(least, most);
}

/* As `sw_row_steps`: FCVTNS makes 0 of a NaN, and a byte's bounds are the range's. */
SW_FOLDED int8x16_t sixteen_bytes(const float *values, float reciprocal, int32_t offset) {
  int16x8_t halves[2];
  UNROLLED for (int i = 0; i < 2; ++i) {
    const int32x4_t first = vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(values + 8 * i), reciprocal));
    const int32x4_t second = vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(values + 8 * i + 4), reciprocal));
    halves[i] =
        vqsubq_s16(vqmovn_high_s32(vqmovn_s32(first), second), vdupq_n_s16((int16_t)offset));
  }
  return vqmovn_high_s16(vqmovn_s16(halves[0]), halves[1]);
}

SW_SHARED sw_row_scale sw_quantize_row(const float *row, int32_t length, int8_t *bytes) {
  const sw_row_range range = range_of_row(row, length);
  /* A row that is not finite has a NaN scale, and may have no least step. */
  const sw_row_scale result = {range.scale, 128 + (range.low >= -255.0f ? (int32_t)range.low : 0)};
  float few[16];
  if (SW_UNLIKELY(length < 16)) {
    UNROLLED for (int i = 0; i < 16; i += 4) { vst1q_f32(few + i, vdupq_n_f32(0)); }
    sw_copy_floats(few, row, length);
    row = few, length = 16;
  }
  /* The last vector may overlap the one before. */
  SW_NOT_UNROLLED for (ptrdiff_t next = 0; next < length; next += 16) {
    const ptrdiff_t k = next < length - 16 ? next : length - 16;
    vst1q_s8(bytes + k, sixteen_bytes(row + k, range.reciprocal, result.offset));
  }
  return result;
}

#endif

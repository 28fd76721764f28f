/* What the x86 layers with float activations share. */
#ifndef SW_AVX2_FLOAT_ROWS_H
#define SW_AVX2_FLOAT_ROWS_H

#include "floats.h"
#include "sw_float_conv.h"

#define FLOAT_BLOCK 16
#define FLOAT_BAND_ROWS 72

static inline int is_quantized(const sw_float_conv_params *p) {
  return p->weight.element_bytes == 1;
}
static inline int32_t pixels(const sw_float_conv_params *p) {
  return sw_elements(&p->out) / sw_last_size(&p->out);
}

/* A multiple of 64 bytes, and an odd one, so that a tile's rows fall in different cache sets. */
static inline int32_t row_bytes(const sw_float_conv_params *p) {
  return (sw_ceil_div(4 * p->weight.shape.at[3], 64) | 1) * 64;
}

static inline sw_row_range quantize_row(const float *row, int32_t length, int16_t *steps) {
  __m256 least8 = _mm256_setzero_ps(), most8 = least8;
  int32_t k = 0;
  for (; length - k >= 8; k += 8)
    least8 = _mm256_min_ps(_mm256_loadu_ps(row + k), least8),
    most8 = _mm256_max_ps(_mm256_loadu_ps(row + k), most8);
  float least = -sw_largest8(_mm256_sub_ps(_mm256_setzero_ps(), least8)), most = sw_largest8(most8);
  for (; k < length; ++k)
    least = row[k] < least ? row[k] : least, most = row[k] > most ? row[k] : most;
  const sw_row_range range = sw_row_range_of(least, most);
  for (k = 0; length - k >= 8; k += 8) {
    const __m256 scaled = _mm256_mul_ps(_mm256_loadu_ps(row + k), _mm256_set1_ps(range.reciprocal));
    const __m256 number = _mm256_and_ps(scaled, _mm256_cmp_ps(scaled, scaled, _CMP_ORD_Q));
    const __m256i wide = _mm256_cvtps_epi32(_mm256_min_ps(
        _mm256_max_ps(number, _mm256_set1_ps(range.low)), _mm256_set1_ps(range.high)));
    sw_store16(steps + k,
               _mm_packs_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
  }
  for (; k < length; ++k)
    steps[k] = sw_row_steps(row[k], &range);
  return range;
}

static inline void load_block(const float *values, int32_t count, __m256 *vectors) {
  float whole[FLOAT_BLOCK] = {0};
  memcpy(whole, values, 4 * (size_t)count);
  vectors[0] = _mm256_loadu_ps(whole), vectors[1] = _mm256_loadu_ps(whole + 8);
}

#endif

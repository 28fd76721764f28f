/* Loads from the sources of a broadcast row. */
#ifndef SW_AVX2_ROWS_H
#define SW_AVX2_ROWS_H

#include "sw_binary.h"
#include "vectors.h"

SW_INLINE __m256i sw_row_widen8(sw_row row, int32_t i) {
  const int8_t *data = (const int8_t *)row.values.data;
  return row.stride ? sw_widen8(data + i) : _mm256_set1_epi32(*data);
}

SW_INLINE __m256i sw_row_widen16(sw_row row, int32_t i) {
  const int16_t *data = (const int16_t *)row.values.data;
  return row.stride ? _mm256_cvtepi16_epi32(sw_load16(data + i)) : _mm256_set1_epi32(*data);
}

#endif

/* The primitives of kernels/floats/portable.h, at 512 bits. */
#ifndef SW_AVX2_FLOATS_ZMM_H
#define SW_AVX2_FLOATS_ZMM_H

#include "floats.h"

#define FLOAT_LANES 16
#define FLOAT_VECTORS 4
#define FLOAT_INLINE SW_INLINE

typedef float floats __attribute__((vector_size(64)));

FLOAT_INLINE floats floats_splat(float value) { return _mm512_set1_ps(value); }
FLOAT_INLINE floats floats_load(const float *from) { return _mm512_loadu_ps(from); }
FLOAT_INLINE void floats_store(float *to, floats v) { _mm512_storeu_ps(to, v); }

FLOAT_INLINE floats floats_load_halves(const uint16_t *from) {
  return _mm512_cvtph_ps(sw_load32(from));
}

FLOAT_INLINE floats floats_load_few(const float *from, int32_t count, float fill) {
  return _mm512_mask_loadu_ps(floats_splat(fill), (uint16_t)((1u << count) - 1), from);
}
FLOAT_INLINE void floats_store_few(float *to, floats v, int32_t count) {
  _mm512_mask_storeu_ps(to, (uint16_t)((1u << count) - 1), v);
}

FLOAT_INLINE floats floats_load_mask(const char *bytes) {
  const __m512i wide = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes));
  return _mm512_maskz_mov_ps(_mm512_cmpeq_epi32_mask(wide, _mm512_setzero_si512()),
                             floats_splat(-FLT_MAX * 2));
}

FLOAT_INLINE floats floats_fma(floats a, floats b, floats c) { return _mm512_fmadd_ps(a, b, c); }
FLOAT_INLINE floats floats_max(floats a, floats b) { return _mm512_max_ps(a, b); }
FLOAT_INLINE floats floats_min(floats a, floats b) { return _mm512_min_ps(a, b); }

FLOAT_INLINE floats floats_to_exponent(floats v) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(v), 23));
}

FLOAT_INLINE __m256 upper_floats(floats v) {
  return _mm256_castpd_ps(_mm512_extractf64x4_pd(_mm512_castps_pd(v), 1));
}
FLOAT_INLINE float floats_total(floats v) {
  return sw_total8(_mm256_add_ps(_mm512_castps512_ps256(v), upper_floats(v)));
}
FLOAT_INLINE float floats_largest(floats v) {
  return sw_largest8(_mm256_max_ps(_mm512_castps512_ps256(v), upper_floats(v)));
}

#endif

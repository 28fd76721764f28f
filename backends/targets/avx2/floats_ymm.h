/* The primitives of kernels/floats/portable.h, at 256 bits. */
#ifndef SW_AVX2_FLOATS_YMM_H
#define SW_AVX2_FLOATS_YMM_H

#include "floats.h"

#define FLOAT_LANES 8
#define FLOAT_VECTORS 2
#define FLOAT_INLINE SW_INLINE

typedef float floats __attribute__((vector_size(32)));

FLOAT_INLINE floats floats_splat(float value) { return _mm256_set1_ps(value); }
FLOAT_INLINE floats floats_load(const float *from) { return _mm256_loadu_ps(from); }
FLOAT_INLINE void floats_store(float *to, floats v) { _mm256_storeu_ps(to, v); }

/* For float_weights.h. */
FLOAT_INLINE floats floats_load_halves(const uint16_t *from) {
  return _mm256_cvtph_ps(sw_load16(from));
}

FLOAT_INLINE floats floats_load_few(const float *from, int32_t count, float fill) {
  const __m256i lanes =
      _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  return _mm256_blendv_ps(floats_splat(fill), _mm256_maskload_ps(from, lanes),
                          _mm256_castsi256_ps(lanes));
}

/* In pieces, since AMD's masked stores are slow. */
FLOAT_INLINE void floats_store_few(float *to, floats v, int32_t count) {
  __m128 part = _mm256_castps256_ps128(v);
  if (count & 4)
    _mm_storeu_ps(to, part), to += 4, part = _mm256_extractf128_ps(v, 1);
  if (count & 2)
    _mm_storel_epi64((__m128i *)to, _mm_castps_si128(part)), to += 2,
        part = _mm_movehl_ps(part, part);
  if (count & 1)
    _mm_store_ss(to, part);
}

FLOAT_INLINE floats floats_load_mask(const char *bytes) {
  const __m256i wide = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes));
  const __m256i hidden = _mm256_cmpeq_epi32(wide, _mm256_setzero_si256());
  return _mm256_and_ps(_mm256_castsi256_ps(hidden), floats_splat(-FLT_MAX * 2));
}

FLOAT_INLINE floats floats_fma(floats a, floats b, floats c) { return _mm256_fmadd_ps(a, b, c); }
FLOAT_INLINE floats floats_max(floats a, floats b) { return _mm256_max_ps(a, b); }
FLOAT_INLINE floats floats_min(floats a, floats b) { return _mm256_min_ps(a, b); }

FLOAT_INLINE floats floats_to_exponent(floats v) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(v), 23));
}

FLOAT_INLINE float floats_total(floats v) { return sw_total8(v); }
FLOAT_INLINE float floats_largest(floats v) { return sw_largest8(v); }

#endif

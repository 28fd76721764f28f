/* float32 vectors, for the AVX2 kernels whose activations stay float. */
#ifndef SW_AVX2_FLOATS_H
#define SW_AVX2_FLOATS_H

#include <float.h>

#include "pieces.h"

/* What floats_ymm.h and floats_zmm.h have in common. */
#define FLOAT_SQUARE 8
#define FLOAT_UNROLLED UNROLLED

/* Eight entries of int8, fp16 or float32 weights. */
SW_INLINE __m256 sw_weights8(const void *data, int32_t i, int bytes) {
  if (bytes == 2)
    return _mm256_cvtph_ps(sw_load16((const uint16_t *)data + i));
  return bytes == 1 ? _mm256_cvtepi32_ps(sw_widen8((const int8_t *)data + i))
                    : _mm256_loadu_ps((const float *)data + i);
}

SW_INLINE float sw_total8(__m256 values) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

SW_INLINE float sw_largest8(__m256 values) {
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

SW_INLINE float float_root(float value) { return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(value))); }

/* The loads join the halves, which saves a third round of shuffles. */
SW_INLINE void floats_transpose(const float *from, ptrdiff_t from_pitch, float *to,
                                ptrdiff_t to_pitch) {
  FLOAT_UNROLLED for (int half = 0; half < 2; ++half, from += 4, to += 4 * to_pitch) {
    __m256 rows[4];
    FLOAT_UNROLLED for (int r = 0; r < 4; ++r) rows[r] =
        _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + r * from_pitch)),
                             _mm_loadu_ps(from + (r + 4) * from_pitch), 1);
    const __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
    const __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps(to, _mm256_shuffle_ps(a, b, 0x44));
    _mm256_storeu_ps(to + to_pitch, _mm256_shuffle_ps(a, b, 0xEE));
    _mm256_storeu_ps(to + 2 * to_pitch, _mm256_shuffle_ps(c, d, 0x44));
    _mm256_storeu_ps(to + 3 * to_pitch, _mm256_shuffle_ps(c, d, 0xEE));
  }
}

#endif

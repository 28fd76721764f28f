/* In place of the compiler's immintrin.h: SIMDe, and what Debian's version of it lacks. */
#define SIMDE_NO_NATIVE
#define SIMDE_NO_INLINE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#ifndef _MM_SHUFFLE
#define _MM_SHUFFLE SIMDE_MM_SHUFFLE
#endif

/* These work on each half alone. */
#define HALF(a, index) simde_mm512_extracti64x4_epi64((simde__m512i)(a), index)
#define JOINED(low, high)                                                                          \
  simde_mm512_inserti64x4(simde_mm512_castsi256_si512((simde__m256i)(low)), (simde__m256i)(high), 1)
#define UNARY(name, result, half, argument)                                                        \
  static result _mm512_##name(argument a) {                                                        \
    return (result)JOINED(simde_mm256_##name((half)HALF(a, 0)),                                    \
                          simde_mm256_##name((half)HALF(a, 1)));                                   \
  }
#define BINARY(name)                                                                               \
  static __m512i _mm512_##name(__m512i a, __m512i b) {                                             \
    return JOINED(simde_mm256_##name(HALF(a, 0), HALF(b, 0)),                                      \
                  simde_mm256_##name(HALF(a, 1), HALF(b, 1)));                                     \
  }
#define WIDENING(name)                                                                             \
  static __m512i _mm512_##name(__m128i a) {                                                        \
    return JOINED(simde_mm256_##name(a), simde_mm256_##name(simde_mm_unpackhi_epi64(a, a)));       \
  }
UNARY(cvtepi32_ps, __m512, __m256i, __m512i)
UNARY(cvtps_epi32, __m512i, __m256, __m512)
UNARY(movehdup_ps, __m512, __m256, __m512)
BINARY(srav_epi32)
WIDENING(cvtepi8_epi32)
WIDENING(cvtepu8_epi32)
#define _mm512_min_epi8 simde_mm512_min_epi8
#define _mm512_max_epi8 simde_mm512_max_epi8
#define _mm512_min_epi16 simde_mm512_min_epi16
#define _mm512_max_epi16 simde_mm512_max_epi16

static __m512i _mm512_srai_epi32(__m512i a, int bits) {
  return _mm512_srav_epi32(a, simde_mm512_set1_epi32(bits));
}

static __m512 _mm512_cvtph_ps(__m256i a) {
  return (__m512)JOINED(simde_mm256_cvtph_ps(simde_mm256_castsi256_si128(a)),
                        simde_mm256_cvtph_ps(simde_mm256_extracti128_si256(a, 1)));
}
#define _mm512_extractf64x4_pd(a, index) ((__m256d)HALF(a, index))

/* These touch only the lanes of the mask. */
static __m512 _mm512_mask_loadu_ps(__m512 others, uint16_t mask, const float *from) {
  for (int i = 0; i < 16; ++i)
    if (mask >> i & 1)
      others[i] = from[i];
  return others;
}
static void _mm512_mask_storeu_ps(float *to, uint16_t mask, __m512 values) {
  for (int i = 0; i < 16; ++i)
    if (mask >> i & 1)
      to[i] = values[i];
}

static __m512i _mm512_cvtepi16_epi32(__m256i a) {
  return JOINED(simde_mm256_cvtepi16_epi32(simde_mm256_castsi256_si128(a)),
                simde_mm256_cvtepi16_epi32(simde_mm256_extracti128_si256(a, 1)));
}

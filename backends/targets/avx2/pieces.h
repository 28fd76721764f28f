/* Loads and stores of a fixed number of bytes, whatever the width of a set's vectors. */
#ifndef SW_X86_PIECES_H
#define SW_X86_PIECES_H

#include <immintrin.h>

#include "sw_math.h"

#define SW_INLINE static inline __attribute__((always_inline))
/* Given a count, Clang unrolls by it before inlining has made a loop's bounds constant. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 12")
#endif

SW_INLINE __m128i sw_load8(const void *data) { return _mm_loadl_epi64((const __m128i *)data); }
SW_INLINE __m128i sw_load16(const void *data) { return _mm_loadu_si128((const __m128i *)data); }
SW_INLINE __m256i sw_load32(const void *data) { return _mm256_loadu_si256((const __m256i *)data); }
SW_INLINE void sw_store8(void *data, __m128i value) { _mm_storel_epi64((__m128i *)data, value); }
SW_INLINE void sw_store16(void *data, __m128i value) { _mm_storeu_si128((__m128i *)data, value); }
SW_INLINE void sw_store32(void *data, __m256i value) {
  _mm256_storeu_si256((__m256i *)data, value);
}

/* Eight int8 values as int32. */
SW_INLINE __m256i sw_widen8(const int8_t *data) { return _mm256_cvtepi8_epi32(sw_load8(data)); }

/* Sixteen int8 values as int16. */
SW_INLINE __m256i sw_widen16(const int8_t *data) { return _mm256_cvtepi8_epi16(sw_load16(data)); }

#endif

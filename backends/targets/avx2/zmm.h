/* Vectors of 512 bits. ymm.h describes the primitives. */
#ifndef SW_X86_ZMM_H
#define SW_X86_ZMM_H

#include "pieces.h"

#define LANES (16)
#define VEC(name) _mm512_##name
typedef __m512i sw_vector;
#define REGISTER "v"
#define XOR "vpxord"

SW_INLINE sw_vector sw_load(const void *data) { return _mm512_loadu_si512(data); }
SW_INLINE void sw_store(void *data, sw_vector value) { _mm512_storeu_si512(data, value); }

SW_INLINE sw_vector sw_load_first(const void *data, int bytes) {
  if (bytes >= 32)
    return bytes == 32 ? _mm512_castsi256_si512(sw_load32(data)) : sw_load(data);
  return _mm512_castsi128_si512(bytes == 16 ? sw_load16(data) : sw_load8(data));
}

SW_INLINE sw_vector sw_widen_words(const void *data) {
  return _mm512_cvtepi16_epi32(sw_load32(data));
}
SW_INLINE sw_vector sw_widen_to_32(const void *data) {
  return _mm512_cvtepi8_epi32(sw_load16(data));
}
SW_INLINE sw_vector sw_widen_to_16(const void *data) {
  return _mm512_cvtepi8_epi16(sw_load32(data));
}

SW_INLINE int sw_any(sw_vector bits) { return _mm512_test_epi32_mask(bits, bits) != 0; }

SW_INLINE sw_vector sw_with_sign(sw_vector value, sw_vector sign) {
  return _mm512_mask_sub_epi8(value, _mm512_movepi8_mask(sign), _mm512_setzero_si512(), value);
}

SW_INLINE sw_vector sw_upper_halves(sw_vector a, sw_vector b) {
  return _mm512_castps_si512(
      _mm512_shuffle_ps(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b), _MM_SHUFFLE(3, 1, 3, 1)));
}

SW_INLINE sw_vector sw_odd_lanes(const sw_vector *data) {
  return _mm512_castps_si512(_mm512_movehdup_ps(_mm512_load_ps((const float *)data)));
}

SW_INLINE sw_vector sw_permute(sw_vector lanes, sw_vector order) {
  return _mm512_permutexvar_epi32(order, lanes);
}

SW_INLINE sw_vector sw_packed_order(void) {
  return _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
}

SW_INLINE sw_vector sw_join_2(sw_vector packed) {
  return _mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0), packed);
}

SW_INLINE sw_vector sw_before_unpacking(sw_vector values, int count) {
  return count == 4 ? sw_permute(values, sw_packed_order())
                    : _mm512_permutexvar_epi64(_mm512_set_epi64(7, 3, 6, 2, 5, 1, 4, 0), values);
}

SW_INLINE void sw_store_unpacked(char *to, const sw_vector *parts, int count) {
  UNROLLED for (int i = 0; i < count; ++i) sw_store(to + 64 * i, parts[i]);
}

SW_INLINE void sw_store_part(void *to, sw_vector value, int index, int parts) {
  if (parts == 1)
    sw_store(to, value);
  else if (parts == 2)
    sw_store32(to, index ? _mm512_extracti64x4_epi64(value, 1) : _mm512_castsi512_si256(value));
  else
    sw_store16(to, index == 0   ? _mm512_castsi512_si128(value)
                   : index == 1 ? _mm512_extracti32x4_epi32(value, 1)
                   : index == 2 ? _mm512_extracti32x4_epi32(value, 2)
                                : _mm512_extracti32x4_epi32(value, 3));
}

#endif

/* Vectors of 256 bits. zmm.h has the same primitives at 512. */
#ifndef SW_X86_YMM_H
#define SW_X86_YMM_H

#include "pieces.h"

/* Of int32. */
#define LANES (8)
/* An intrinsic that has one name at both widths. */
#define VEC(name) _mm256_##name
typedef __m256i sw_vector;
/* For assembly. */
#define REGISTER "x"
#define XOR "vpxor"

SW_INLINE sw_vector sw_load(const void *data) { return sw_load32(data); }
SW_INLINE void sw_store(void *data, sw_vector value) { sw_store32(data, value); }

/* 8, 16 or more `bytes`, up to a vector's. The rest may be anything. */
SW_INLINE sw_vector sw_load_first(const void *data, int bytes) {
  return bytes >= 32 ? sw_load32(data)
                     : _mm256_castsi128_si256(bytes == 16 ? sw_load16(data) : sw_load8(data));
}

/* A vector's worth of int16 values, as int32. */
SW_INLINE sw_vector sw_widen_words(const void *data) {
  return _mm256_cvtepi16_epi32(sw_load16(data));
}

/* A vector's worth of int8 values, as int32 or as int16. */
SW_INLINE sw_vector sw_widen_to_32(const void *data) { return sw_widen8(data); }
SW_INLINE sw_vector sw_widen_to_16(const void *data) { return sw_widen16(data); }

SW_INLINE int sw_any(sw_vector bits) { return !_mm256_testz_si256(bits, bits); }

/* `value`, negated in the bytes where `sign` is negative. Where that is 0, it may be anything. */
SW_INLINE sw_vector sw_with_sign(sw_vector value, sw_vector sign) {
  return _mm256_sign_epi8(value, sign);
}

/* Of each 128 bits, the upper halves of `a`'s two int64, and then of `b`'s. */
SW_INLINE sw_vector sw_upper_halves(sw_vector a, sw_vector b) {
  return _mm256_castps_si256(
      _mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), _MM_SHUFFLE(3, 1, 3, 1)));
}

/* Each odd lane in the even one before it. From memory, that takes no shuffle. */
SW_INLINE sw_vector sw_odd_lanes(const sw_vector *data) {
  return _mm256_castps_si256(_mm256_movehdup_ps(_mm256_load_ps((const float *)data)));
}

SW_INLINE sw_vector sw_permute(sw_vector lanes, sw_vector order) {
  return _mm256_permutevar8x32_epi32(lanes, order);
}

/* Packing works within each 128 bits. This permutes the bytes of four vectors into order. */
SW_INLINE sw_vector sw_packed_order(void) { return _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7); }

/* Puts the int16 of two packed vectors in order. */
SW_INLINE sw_vector sw_join_2(sw_vector packed) {
  return _mm256_permute4x64_epi64(packed, _MM_SHUFFLE(3, 1, 2, 0));
}

/* So does unpacking. Between them, these store the `count` results of as many vectors in order. */
SW_INLINE sw_vector sw_before_unpacking(sw_vector values, int count) { return (void)count, values; }

SW_INLINE void sw_store_unpacked(char *to, const sw_vector *parts, int count) {
  UNROLLED for (int i = 0; i < count; i += 2) {
    sw_store32(to + 16 * i,
               _mm256_inserti128_si256(parts[i], _mm256_castsi256_si128(parts[i + 1]), 1));
    sw_store32(to + 16 * (count + i), _mm256_permute2x128_si256(parts[i], parts[i + 1], 0x31));
  }
}

/* Stores part `index` of a vector that has 1, 2 or 4 `parts`. */
SW_INLINE void sw_store_part(void *to, sw_vector value, int index, int parts) {
  const __m128i half =
      2 * index < parts ? _mm256_castsi256_si128(value) : _mm256_extracti128_si256(value, 1);
  if (parts == 1)
    sw_store32(to, value);
  else if (parts == 2)
    sw_store16(to, half);
  else
    sw_store8(to, index % 2 ? _mm_unpackhi_epi64(half, half) : half);
}

#endif

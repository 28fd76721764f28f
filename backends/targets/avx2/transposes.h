/* The loops of `sw_transpose`, for units of 1, 2 or 4 bytes. In place of a tail, the last step of
 * each overlaps the one before. */
#ifndef SW_AVX2_TRANSPOSES_H
#define SW_AVX2_TRANSPOSES_H

#include "pieces.h"

/* Source rows of 16 bytes, eight or four of them, by perfect shuffles. */
SW_INLINE void sw_transpose_tile(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                                 ptrdiff_t from_pitch, int unit) {
  const int rows = unit == 4 ? 4 : 8, rounds = unit == 4 ? 2 : 3;
  __m128i v[8], next[8];
  UNROLLED for (int i = 0; i < rows; ++i) v[i] = sw_load16(from + i * from_pitch);
  UNROLLED for (int round = 0; round < rounds; ++round) {
#define SW_UNPACK(half, a, b)                                                                      \
  (unit == 1   ? _mm_unpack##half##_epi8(a, b)                                                     \
   : unit == 2 ? _mm_unpack##half##_epi16(a, b)                                                    \
               : _mm_unpack##half##_epi32(a, b))
    UNROLLED for (int i = 0; i < rows / 2; ++i) {
      next[2 * i] = SW_UNPACK(lo, v[i], v[i + rows / 2]);
      next[2 * i + 1] = SW_UNPACK(hi, v[i], v[i + rows / 2]);
    }
    UNROLLED for (int i = 0; i < rows; ++i) v[i] = next[i];
  }
  UNROLLED for (int i = 0; i < rows; ++i) {
    if (unit > 1) {
      sw_store16(to + i * to_pitch, v[i]);
    } else {
      sw_store8(to + 2 * i * to_pitch, v[i]);
      sw_store8(to + (2 * i + 1) * to_pitch, _mm_unpackhi_epi64(v[i], v[i]));
    }
  }
}

SW_INLINE void sw_transpose_tiles(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                                  ptrdiff_t from_pitch, int32_t rows, int32_t columns, int unit) {
  const int32_t height = unit == 4 ? 4 : 8, width = 16 / unit;
  for (int32_t across = 0; across < columns; across += width)
    for (int32_t down = 0; down < rows; down += height) {
      const ptrdiff_t row = sw_min(down, rows - height), column = sw_min(across, columns - width);
      sw_transpose_tile(to + column * to_pitch + row * unit,
                        from + row * from_pitch + column * unit, to_pitch, from_pitch, unit);
    }
}

/* A block is 16 bytes of each plane, or as many bytes of pixels. For each byte of one 16 of the
 * result, in both halves of a vector: where it is in the source's block. */
SW_INLINE __m256i sw_places_in_block(int joins, uint16_t part, uint16_t planes, int32_t unit) {
  typedef uint16_t words __attribute__((vector_size(32)));
  const words byte = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const int bits = unit / 2;
  const words value = (byte + (uint16_t)(joins ? 16 * part : 0)) >> bits;
  const words first =
      joins ? value % planes * 16 + (value / planes << bits) : (value * planes + part) << bits;
  const __m256i places = (__m256i)(first + (byte & (uint16_t)(unit - 1)));
  return _mm256_permute4x64_epi64(_mm256_packus_epi16(places, places), _MM_SHUFFLE(2, 0, 2, 0));
}

/* Each half of a vector has a block of its own. Every 16 bytes of a result are picked from all of
 * the source's. */
SW_INLINE void sw_shuffle_blocks(int joins, uint8_t *to, const uint8_t *from, ptrdiff_t pitch,
                                 int planes, int32_t bytes, int32_t unit) {
  __m256i orders[4][4], v[4];
  UNROLLED for (int i = 0; i < planes; ++i) {
    const __m256i places = sw_places_in_block(joins, (uint16_t)i, (uint16_t)planes, unit);
    /* A place in another 16 gains the top bit, which makes the shuffle give zero. */
    UNROLLED for (int j = 0; j < planes; ++j) orders[i][j] =
        _mm256_adds_epu8(places ^ _mm256_set1_epi8((int8_t)(16 * j)), _mm256_set1_epi8(0x70));
  }
  for (int32_t next = 0; next < bytes; next += 32) {
    const ptrdiff_t at = sw_min(next, bytes - 32), second = 16 * planes;
    UNROLLED for (int j = 0; j < planes; ++j) {
      const uint8_t *const source = from + (joins ? j * pitch + at : at * planes + 16 * j);
      v[j] = joins ? sw_load32(source)
                   : _mm256_set_m128i(sw_load16(source + second), sw_load16(source));
    }
    UNROLLED for (int i = 0; i < planes; ++i) {
      __m256i picked = _mm256_setzero_si256();
      UNROLLED for (int j = 0; j < planes; ++j) picked |= _mm256_shuffle_epi8(v[j], orders[i][j]);
      if (joins) {
        sw_store16(to + at * planes + 16 * i, _mm256_castsi256_si128(picked));
        sw_store16(to + at * planes + 16 * i + second, _mm256_extracti128_si256(picked, 1));
      } else {
        sw_store32(to + i * pitch + at, picked);
      }
    }
  }
}

/* Joins two to four planes of `bytes` each, `pitch` apart, into pixels, or splits pixels so. */
SW_INLINE void sw_shuffle_planes(int joins, uint8_t *to, const uint8_t *from, ptrdiff_t pitch,
                                 int32_t planes, int32_t bytes, int32_t unit) {
  if (planes == 2)
    sw_shuffle_blocks(joins, to, from, pitch, 2, bytes, unit);
  else if (planes == 3)
    sw_shuffle_blocks(joins, to, from, pitch, 3, bytes, unit);
  else
    sw_shuffle_blocks(joins, to, from, pitch, 4, bytes, unit);
}

#endif

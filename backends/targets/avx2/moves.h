/* The primitives of sw_moves.h, in AVX2. They pick their loops at run time, and a unit may have 8
 * bytes. */
#ifndef SW_AVX2_MOVES_H
#define SW_AVX2_MOVES_H

#include "sw_moves.h"
#include "transposes.h"
#include "vectors.h"

/* Rows up to so far apart are shuffled several at a time, if there are enough of them. */
enum { MOST_NARROW_PITCH = 8, LEAST_NARROW_ROWS = 32 };

SW_FOLDED void sw_copy_run(uint8_t *to, const uint8_t *from, int32_t bytes) {
  sw_copy((char *)to, (const char *)from, bytes, 0);
}

SW_SHARED void sw_copy_each_row(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                                ptrdiff_t from_pitch, int32_t rows, int32_t bytes) {
  if (bytes > 32)
    for (; rows; --rows, to += to_pitch, from += from_pitch)
      sw_copy_run(to, from, bytes);
  else if (bytes > 16)
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 16);
  else if (bytes == 16)
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, 16, 16);
  else if (bytes >= 8)
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 8);
  else if (bytes >= 4)
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 4);
  else if (bytes >= 2)
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 2);
  else
    sw_copy_short_rows(to, from, (int32_t)to_pitch, (int32_t)from_pitch, rows, 1, 1);
}

/* Each step moves the rows that 16 bytes hold on both sides, and keeps the result's other bytes. It
 * leaves the last rows, beyond which it would reach, and returns how many it moved. */
SW_SHARED int32_t sw_shuffle_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                                  int32_t from_pitch, int32_t rows, int32_t bytes) {
  const int32_t together = 16 / sw_max(to_pitch, from_pitch);
  const int32_t spare = together + sw_ceil_div(16, sw_min(to_pitch, from_pitch));
  const ptrdiff_t to_step = together * to_pitch, from_step = together * from_pitch;
  int8_t places[16];
  memset(places, -1, sizeof places);
  SW_ROLLED for (int32_t row = 0; row < together; ++row) {
    SW_ROLLED for (int32_t i = 0; i < bytes; ++i) {
      places[row * to_pitch + i] = (int8_t)(row * from_pitch + i);
    }
  }
  const __m128i order = sw_load16(places);
  int32_t done = 0;
  if (to_pitch == bytes) {
    for (; done < rows - spare; done += together, to += to_step, from += from_step)
      sw_store16(to, _mm_shuffle_epi8(sw_load16(from), order));
    return done;
  }
  /* The next step's load comes first, or it would wait for a store that it overlaps. */
  for (__m128i old = sw_load16(to); done < rows - spare;
       done += together, to += to_step, from += from_step) {
    const __m128i merged = _mm_blendv_epi8(_mm_shuffle_epi8(sw_load16(from), order), old, order);
    old = sw_load16(to + to_step);
    sw_store16(to, merged);
  }
  return done;
}

SW_FOLDED void sw_copy_columns(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                               int32_t from_pitch, int32_t rows, int32_t bytes, int32_t unit) {
  int32_t done = 0;
  (void)unit;
  if (rows >= LEAST_NARROW_ROWS && from_pitch > 0 &&
      sw_max(to_pitch, from_pitch) <= MOST_NARROW_PITCH)
    done = sw_shuffle_rows(to, from, to_pitch, from_pitch, rows, bytes);
  sw_copy_each_row(to + done * to_pitch, from + done * from_pitch, to_pitch, from_pitch,
                   rows - done, bytes);
}

/* Bytes between the result's rows may be another thread's. */
SW_FOLDED void sw_copy_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t bytes, int32_t unit) {
  if (__builtin_constant_p(rows) && rows == 1)
    sw_copy_run(to, from, bytes);
  else if (to_pitch == bytes)
    sw_copy_columns(to, from, to_pitch, from_pitch, rows, bytes, unit);
  else
    sw_copy_each_row(to, from, to_pitch, from_pitch, rows, bytes);
}

SW_FOLDED void sw_fill_rows(uint8_t *to, ptrdiff_t pitch, int32_t rows, int32_t bytes,
                            int32_t value, int32_t unit) {
  const __m256i values =
      unit == 1 ? _mm256_set1_epi8((int8_t)value) : _mm256_set1_epi16((int16_t)value);
  if (bytes < 32) {
    sw_copy_each_row(to, (const uint8_t *)&values, pitch, 0, rows, bytes);
    return;
  }
  for (; rows; --rows, to += pitch) {
    for (ptrdiff_t done = 0; done < bytes - 32; done += 32)
      sw_store32(to + done, values);
    sw_store32(to + bytes - 32, values);
  }
}

SW_FOLDED void sw_transpose(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t columns, int32_t unit) {
  if (unit <= 4 && rows > 1 && rows <= 4 && to_pitch == rows * unit && columns * unit >= 32)
    sw_shuffle_planes(1, to, from, from_pitch, rows, columns * unit, unit);
  else if (unit <= 4 && columns > 1 && columns <= 4 && from_pitch == columns * unit &&
           rows * unit >= 32)
    sw_shuffle_planes(0, to, from, to_pitch, columns, rows * unit, unit);
  else if (unit == 1 && rows >= 8 && columns >= 16)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 1);
  else if (unit == 2 && rows >= 8 && columns >= 8)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 2);
  else if (unit == 4 && rows >= 4 && columns >= 4)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 4);
  else
    sw_transpose_lines(to, from, to_pitch, from_pitch, rows, columns, unit);
}

#endif

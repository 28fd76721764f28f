/* The primitives of sw_moves.h. On a host they pick their loops at run time, and a unit may
 * have 8 bytes. */
#ifndef SW_NEON_MOVES_H
#define SW_NEON_MOVES_H

#include "sw_moves.h"
#include "vectors.h"

SW_FOLDED void sw_copy_any_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                                int32_t from_pitch, int32_t rows, int32_t bytes) {
  if (bytes > 64) {
    SW_ROLLED
    for (; rows; --rows, to += to_pitch, from += from_pitch) {
      SW_ROLLED
      for (ptrdiff_t done = 0; done < bytes - 64; done += 64)
        vst1q_u8_x4(to + done, vld1q_u8_x4(from + done));
      vst1q_u8_x4(to + bytes - 64, vld1q_u8_x4(from + bytes - 64));
    }
  } else if (bytes > 32) {
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 32);
  } else if (bytes >= 16) {
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 16);
  } else if (bytes >= 8) {
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 8);
  } else if (bytes >= 4) {
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 4);
  } else if (bytes >= 2) {
    sw_copy_ends(to, from, to_pitch, from_pitch, rows, bytes, 2);
  } else {
    sw_copy_short_rows(to, from, to_pitch, from_pitch, rows, 1, 1);
  }
}

SW_FOLDED void sw_copy_run(uint8_t *to, const uint8_t *from, int32_t bytes) {
  sw_copy_any_rows(to, from, 0, 0, 1, bytes);
}

SW_FOLDED void sw_copy_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t bytes, int32_t unit) {
  (void)unit;
  if (bytes == 2 && SW_ANY_ALIGNMENT)
    sw_copy_short_rows(to, from, to_pitch, from_pitch, rows, 2, 2);
  else if (bytes == 4 && SW_ANY_ALIGNMENT)
    sw_copy_short_rows(to, from, to_pitch, from_pitch, rows, 4, 4);
  else
    sw_copy_any_rows(to, from, to_pitch, from_pitch, rows, bytes);
}

#define sw_copy_columns sw_copy_rows

SW_FOLDED void sw_fill_rows(uint8_t *to, ptrdiff_t pitch, int32_t rows, int32_t bytes,
                            int32_t value, int32_t unit) {
  const int8x16_t values =
      unit == 1 ? vdupq_n_s8((int8_t)value) : vreinterpretq_s8_s16(vdupq_n_s16((int16_t)value));
  SW_ROLLED for (; rows; --rows, to += pitch) {
    SW_ROLLED for (ptrdiff_t done = 0; done < bytes - 16; done += 16) {
      vst1q_s8((int8_t *)to + done, values);
    }
    sw_store_first((int8_t *)to + sw_max(bytes - 16, 0), values, bytes);
  }
}

#define SW_ZIP(half, bits, a, b)                                                                   \
  vreinterpretq_u8_u##bits(                                                                        \
      vzip##half##q_u##bits(vreinterpretq_u##bits##_u8(a), vreinterpretq_u##bits##_u8(b)))

/* Of 8 by 8 bytes, or of as many larger units as a vector holds, by perfect shuffles. */
SW_FOLDED void sw_transpose_tile(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                                 ptrdiff_t from_pitch, int32_t unit) {
  const int side = unit == 4 ? 4 : 8, count = unit == 2 ? 8 : 4, rounds = unit == 2 ? 3 : 2;
  uint8x16_t v[8], next[8];
  UNROLLED for (int i = 0; i < count; ++i) {
    const uint8_t *const row = from + i * from_pitch;
    /* Two rows of bytes fill a vector, in the first shuffle. */
    v[i] = unit > 1 ? vld1q_u8(row)
                    : vzip1q_u8(vcombine_u8(vld1_u8(row), vdup_n_u8(0)),
                                vcombine_u8(vld1_u8(row + 4 * from_pitch), vdup_n_u8(0)));
  }
  UNROLLED for (int round = 0; round < rounds; ++round) {
    UNROLLED for (int i = 0; i < count / 2; ++i) {
      const uint8x16_t a = v[i], b = v[i + count / 2];
      next[2 * i] = unit == 1   ? vzip1q_u8(a, b)
                    : unit == 2 ? SW_ZIP(1, 16, a, b)
                                : SW_ZIP(1, 32, a, b);
      next[2 * i + 1] = unit == 1   ? vzip2q_u8(a, b)
                        : unit == 2 ? SW_ZIP(2, 16, a, b)
                                    : SW_ZIP(2, 32, a, b);
    }
    UNROLLED for (int i = 0; i < count; ++i) v[i] = next[i];
  }
  UNROLLED for (int i = 0; i < side; ++i) {
    if (unit > 1)
      vst1q_u8(to + i * to_pitch, v[i]);
    else
      vst1_u8(to + i * to_pitch, i % 2 ? vget_high_u8(v[i / 2]) : vget_low_u8(v[i / 2]));
  }
}

/* The last tiles overlap their neighbours. */
SW_FOLDED void sw_transpose_tiles(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                                  ptrdiff_t from_pitch, int32_t rows, int32_t columns,
                                  int32_t unit) {
  const int32_t side = unit == 4 ? 4 : 8;
  for (int32_t down = 0; down < rows; down += side) {
    SW_ROLLED
    for (int32_t across = 0; across < columns; across += side) {
      const int32_t row = sw_min(down, rows - side), column = sw_min(across, columns - side);
      sw_transpose_tile(to + column * to_pitch + row * unit,
                        from + row * from_pitch + column * unit, to_pitch, from_pitch, unit);
    }
  }
}

/* Between so many planes, `pitch` apart, and pixels of as many channels, by LDn or STn. */
#define SW_PLANES(planes, bits)                                                                    \
  if (count == planes && 8 * unit == bits) {                                                       \
    SW_ROLLED                                                                                      \
    for (int32_t next = 0; next < length * unit; next += 16) {                                     \
      const ptrdiff_t at = sw_min(next, length * unit - 16);                                       \
      SW_VECTORS_##bits(planes) v;                                                                 \
      if (joins) {                                                                                 \
        UNROLLED for (int i = 0; i < planes; ++i) v.val[i] =                                       \
            vld1q_u##bits((const uint##bits##_t *)(from + i * pitch + at));                        \
        vst##planes##q_u##bits((uint##bits##_t *)(to + at * planes), v);                           \
      } else {                                                                                     \
        v = vld##planes##q_u##bits((const uint##bits##_t *)(from + at * planes));                  \
        UNROLLED for (int i = 0; i < planes; ++i)                                                  \
            vst1q_u##bits((uint##bits##_t *)(to + i * pitch + at), v.val[i]);                      \
      }                                                                                            \
    }                                                                                              \
  }
#define SW_VECTORS_8(planes) uint8x16x##planes##_t
#define SW_VECTORS_16(planes) uint16x8x##planes##_t
#define SW_VECTORS_32(planes) uint32x4x##planes##_t
#define SW_ANY_PLANES(bits) SW_PLANES(2, bits) SW_PLANES(3, bits) SW_PLANES(4, bits)

SW_FOLDED void sw_transpose_planes(int joins, uint8_t *to, const uint8_t *from, ptrdiff_t pitch,
                                   int32_t count, int32_t length, int32_t unit){
    SW_ANY_PLANES(8) SW_ANY_PLANES(16) SW_ANY_PLANES(32)}

SW_FOLDED void sw_transpose(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t columns, int32_t unit) {
  const int32_t least = sw_min(rows, columns);
  const int has_planes =
      unit <= 4 && least >= 2 && least <= 4 && sw_max(rows, columns) * unit >= 16;
  if (has_planes && rows == least && to_pitch == rows * unit)
    sw_transpose_planes(1, to, from, from_pitch, rows, columns, unit);
  else if (has_planes && columns == least && from_pitch == columns * unit)
    sw_transpose_planes(0, to, from, to_pitch, columns, rows, unit);
  else if (unit == 1 && least >= 8)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 1);
  else if (unit == 2 && least >= 8)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 2);
  else if (unit == 4 && least >= 4)
    sw_transpose_tiles(to, from, to_pitch, from_pitch, rows, columns, 4);
  else
    sw_transpose_lines(to, from, to_pitch, from_pitch, rows, columns, unit);
}

#endif

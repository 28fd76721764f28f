/* What the instruction sets' primitives for moving values share. A set's moves.h includes this, and
 * defines the three that are declared here.
 *
 * A pitch is the bytes from one row to the next, and in the source it may be 0 or negative. `unit`
 * is 1, 2 or 4, and divides every address, pitch and length. No count is 0, and the two sides do
 * not overlap. In firmware all but the addresses are constants, which choose a loop when it is
 * compiled.
 *
 * A set that hosts have runs the kernels in moves/, and for them also defines:
 *
 *   sw_copy_columns   `sw_copy_rows`, which may write back the bytes between the result's rows
 *   sw_fill_rows      sets rows to one value */
#ifndef SW_MOVES_H
#define SW_MOVES_H

#include "sw_hints.h"
#include "sw_kernel.h"

/* For a length that is known only at run time. */
SW_FOLDED void sw_copy_run(uint8_t *to, const uint8_t *from, int32_t bytes);
SW_FOLDED void sw_copy_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t bytes, int32_t unit);
/* The source has `rows` rows of `columns` units. */
SW_FOLDED void sw_transpose(uint8_t *to, const uint8_t *from, int32_t to_pitch, int32_t from_pitch,
                            int32_t rows, int32_t columns, int32_t unit);

/* A line at a time, along the longer side. */
SW_FOLDED void sw_transpose_lines(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                                  int32_t from_pitch, int32_t rows, int32_t columns, int32_t unit) {
  const int is_tall = rows >= columns;
  const int32_t to_step = is_tall ? to_pitch : unit, from_step = is_tall ? unit : from_pitch;
  SW_ROLLED
  for (int32_t left = sw_min(rows, columns); left; --left, to += to_step, from += from_step)
    sw_copy_rows(to, from, is_tall ? unit : to_pitch, is_tall ? from_pitch : unit,
                 sw_max(rows, columns), unit, unit);
}

/* Rows of `size` to twice as many bytes, each as a first and a last piece. */
SW_FOLDED void sw_copy_ends(uint8_t *to, const uint8_t *from, ptrdiff_t to_pitch,
                            ptrdiff_t from_pitch, int32_t rows, int32_t bytes, int32_t size) {
  SW_ROLLED
  for (; rows; --rows, to += to_pitch, from += from_pitch) {
    memcpy(to, from, (size_t)size);
    memcpy(to + bytes - size, from + bytes - size, (size_t)size);
  }
}

#if (defined(__ARM_FEATURE_UNALIGNED) || defined(__x86_64__)) && !defined(SW_PLAIN_LOOPS)
#define SW_ANY_ALIGNMENT 1
typedef uint16_t __attribute__((may_alias, aligned(1))) sw_halfword_piece;
typedef uint32_t __attribute__((may_alias, aligned(1))) sw_word_piece;
#else
#define SW_ANY_ALIGNMENT 0
typedef uint16_t __attribute__((may_alias)) sw_halfword_piece;
typedef uint32_t __attribute__((may_alias)) sw_word_piece;
#endif

/* Volatile keeps their order on Cortex-M, and no compiler makes a call of memcpy from them. */
#ifdef __thumb__
#define SW_IN_ORDER volatile
#else
#define SW_IN_ORDER
#endif

SW_FOLDED uint32_t sw_load_piece(const uint8_t *from, int32_t size) {
  return size == 4   ? *(const SW_IN_ORDER sw_word_piece *)from
         : size == 2 ? *(const SW_IN_ORDER sw_halfword_piece *)from
                     : *(const SW_IN_ORDER uint8_t *)from;
}

SW_FOLDED void sw_store_piece(uint8_t *to, int32_t size, uint32_t piece) {
  if (size == 4)
    *(SW_IN_ORDER sw_word_piece *)to = piece;
  else if (size == 2)
    *(SW_IN_ORDER sw_halfword_piece *)to = (uint16_t)piece;
  else
    *(SW_IN_ORDER uint8_t *)to = (uint8_t)piece;
}

/* Of piece `i`, counted through the rows. A row's last piece may overlap the one before it. */
SW_FOLDED int32_t sw_piece_offset(int32_t i, int32_t pitch, int32_t bytes, int32_t size) {
  const int32_t pieces = sw_ceil_div(bytes, size);
  return i / pieces * pitch + sw_min(i % pieces * size, bytes - size);
}

/* With no loop, in pieces of `size` bytes. Loads come in fours, since on the Cortex-M4 one that
 * follows another takes one cycle and not two. */
SW_FOLDED void sw_copy_pieces(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                              int32_t from_pitch, int32_t rows, int32_t bytes, int32_t size) {
  const int32_t count = rows * sw_ceil_div(bytes, size);
#define SW_LOAD(n)                                                                                 \
  (i + n < count ? sw_load_piece(from + sw_piece_offset(i + n, from_pitch, bytes, size), size) : 0)
#define SW_STORE(n, piece)                                                                         \
  if (i + n < count)                                                                               \
  sw_store_piece(to + sw_piece_offset(i + n, to_pitch, bytes, size), size, piece)
  SW_UNROLLED
  for (int32_t i = 0; i < count; i += 4) {
    const uint32_t a = SW_LOAD(0), b = SW_LOAD(1), c = SW_LOAD(2), d = SW_LOAD(3);
    SW_STORE(0, a);
    SW_STORE(1, b);
    SW_STORE(2, c);
    SW_STORE(3, d);
  }
#undef SW_LOAD
#undef SW_STORE
}

/* The most that a turn of `sw_copy_short_rows` moves. */
enum { SW_MOST_PIECES = 16 };

SW_FOLDED int32_t sw_piece_size(int32_t bytes, int32_t unit) {
  return !SW_ANY_ALIGNMENT ? unit : bytes >= 4 ? 4 : bytes >= 2 ? 2 : 1;
}

/* In scalar registers. Only a long copy gets the code of eight pieces a turn. */
SW_FOLDED void sw_copy_short_rows(uint8_t *to, const uint8_t *from, int32_t to_pitch,
                                  int32_t from_pitch, int32_t rows, int32_t bytes, int32_t unit) {
  const int32_t size = sw_piece_size(bytes, unit), pieces = sw_ceil_div(bytes, size);
  const int32_t turn = sw_max((rows * pieces >= 32 ? 8 : 4) / pieces, 1);
  SW_ROLLED
  for (int32_t left = rows / turn; left; --left, to += turn * to_pitch, from += turn * from_pitch)
    sw_copy_pieces(to, from, to_pitch, from_pitch, turn, bytes, size);
  sw_copy_pieces(to, from, to_pitch, from_pitch, rows % turn, bytes, size);
}

#endif

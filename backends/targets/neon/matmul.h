/* Matrix products. Each right-hand matrix is packed as a linear layer's weights would be, and runs
 * on the same tiles. They multiply raw values, so int8's zero points become a bias for each column
 * and each row:
 *
 *   sum (a - za)(b - zb) = sum ab - za sum (b - zb) - zb sum a */
#ifndef SW_NEON_MATMUL_H
#define SW_NEON_MATMUL_H

#include "maybe_pairs.h"
#include "sw_matmul.h"

/* Rows of the left operand that are prepared together. */
#define BAND_ROWS 32
/* Beyond this, a sum of int8 products may not fit an int32. */
#define MOST_DEPTH (INT32_MAX / (255 * 255))

/* A block is 16 bytes of each row: its bias, then its chunks. */
static int64_t block_bytes(const sw_product_shape *s) { return 64 + 64 * sw_ceil_div(s->depth, 4); }

SW_FOLDED int64_t packed_bytes(const sw_product_shape *s, sw_scheme scheme) {
  return sw_ceil_div(s->columns, 16 / sw_value_bytes(scheme)) * block_bytes(s);
}

SW_FOLDED int64_t plane_bytes(const sw_product_shape *s) {
  return (int64_t)sw_min(s->rows, BAND_ROWS) * s->depth + 16;
}

/* int8 rows are read in whole chunks, so those at the operand's end may need a copy. */
SW_FOLDED int64_t copy_bytes(const sw_product_shape *s, sw_scheme scheme) {
  return (scheme == INT8 ? s->depth % 4 != 0 : 2) * plane_bytes(s);
}

SW_FOLDED sw_plan plan_matmul(const sw_matmul_params *p, sw_scheme scheme) {
  const sw_product_shape s = sw_product_shape_of(p);
  if (p->a.element_bytes != sw_value_bytes(scheme) || s.depth < 1 ||
      (scheme == INT8 ? p->narrow || s.depth > MOST_DEPTH : s.depth >= MOST_WIDE_TERMS))
    return sw_decline();
  sw_plan plan = sw_work(sw_elements(&p->out) / s.columns,
                         (int64_t)sw_elements(&p->out) * ((s.depth << scheme) + 24) / 24);
  plan.scratch_bytes = packed_bytes(&s, scheme) + copy_bytes(&s, scheme) +
                       (repays_pairs(s.rows) ? repacked_bytes(1, sw_ceil_div(s.depth, 4)) : 0);
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

/* It works out each bias in `b`. */
SW_FOLDED void pack(const sw_matmul_params *p, sw_product_shape s, const int8_t *matrix, int8_t *to,
                    sw_block *b, sw_scheme scheme) {
  const int8_t *end = sw_end_of(&p->b);
  const ptrdiff_t pitch = s.columns * sw_value_bytes(scheme), chunks = sw_ceil_div(s.depth, 4);
  for (ptrdiff_t first = 0; first < pitch; first += 16) {
    int32_t *const bias = (int32_t *)to;
    const int8_t *const weight = to += 64;
    for (int32_t k = 0; k < s.depth; k += 4, to += 64) {
      int8x16x4_t chunk;
      int16x8x4_t wide;
      UNROLLED for (int i = 0; i < 4; ++i) {
        chunk.val[i] =
            k + i < s.depth ? sw_load_before(matrix + (k + i) * pitch + first, end) : vdupq_n_s8(0);
        wide.val[i] = vreinterpretq_s16_s8(chunk.val[i]);
      }
      if (scheme == INT8)
        vst4q_s8(to, chunk);
      else
        vst4q_s16((int16_t *)to, wide);
    }
    UNROLLED for (int v = 0; v < 4; ++v) {
      if (scheme == INT8)
        b->bias.narrow[v] = vdupq_n_s32(s.depth * p->b_zero_point * p->a_zero_point);
      else
        b->bias.wide[v] = vdupq_n_s64((int64_t)1 << p->narrow >> 1);
    }
    sw_add_weights(b, weight, chunks, scheme == INT8 ? -p->a_zero_point : 128, 4, scheme);
    UNROLLED for (int v = 0; v < 4; ++v) { vst1q_s32(bias + 4 * v, b->bias.narrow[v]); }
  }
}

SW_SHARED void multiply_int8(const sw_block *b, int32_t rows, int8_t *out) {
  sw_tiles(b, rows, out, 4, SW_DENSE_WITH_PIXEL_BIAS, INT8);
}

SW_SHARED void multiply_pairs(const sw_block *b, int32_t rows, int8_t *out) {
  sw_pair_tiles(b, rows, out, SW_DENSE_WITH_PIXEL_BIAS, INT8);
}

SW_SHARED void multiply_int16(const sw_block *b, int32_t rows, int8_t *out) {
  sw_tiles(b, rows, out, 4, SW_DENSE, INT16);
}

SW_FOLDED void run_matmul(const sw_matmul_params *p, int32_t begin, int32_t end, void *scratch,
                          sw_scheme scheme) {
  const sw_product_shape s = sw_product_shape_of(p);
  const sw_factor factor = {p->multiplier, p->shift};
  const int8_t *const a_end = sw_end_of(&p->a);
  const int32_t only_run = 0, bytes = sw_value_bytes(scheme), columns = 16 / bytes;
  int8_t *const packed = scratch, *const copy = packed + packed_bytes(&s, scheme);
  int32_t offsets[BAND_ROWS], row_bias[BAND_ROWS];
  sw_block b;
  for (int32_t r = 0; r < BAND_ROWS; ++r)
    offsets[r] = r * s.depth;
  for (int v = 0; v < 4; ++v)
    b.factors[v] = sw_same_factors(factor), b.dropped[v / 2] = vdupq_n_s32(-p->narrow);
  b.grows = p->shift < 1;
  sw_block_bounds(&b, p->out_zero_point, p->low, p->high, scheme);
  b.pixels = offsets, b.pixel_bias = row_bias, b.runs = &only_run, b.run_count = 1;
  b.chunks = sw_ceil_div(s.depth, 4), b.out_pitch = s.columns * bytes, b.plane = plane_bytes(&s);
  for (int32_t rows, ready = -1; begin < end; begin += rows) {
    const int32_t index = begin / s.rows, row = begin % s.rows;
    const int32_t matrix = sw_matrix_of(&p->b, &p->out, index);
    if (matrix != ready)
      pack(p, s, (const int8_t *)p->b.data + matrix * s.depth * b.out_pitch, packed, &b, scheme);
    ready = matrix;
    rows = sw_min(sw_min(s.rows - row, end - begin), BAND_ROWS);
    b.x = (const int8_t *)p->a.data +
          (sw_matrix_of(&p->a, &p->out, index) * s.rows + row) * s.depth * bytes;
    for (int32_t r = 0; scheme == INT8 && r < rows; ++r)
      row_bias[r] = p->b_zero_point ? -p->b_zero_point * sw_sum_row(b.x + offsets[r], s.depth) : 0;
    if (scheme != INT8) {
      sw_split_over(copy, b.plane, b.x, rows * s.depth, a_end);
      b.x = copy;
    } else if (rows * s.depth + (-s.depth & 3) > a_end - b.x) {
      sw_copy_over(copy, b.x, rows * s.depth, a_end);
      b.x = copy;
    }
    const int8_t *block = packed;
    for (int32_t first = 0; first < s.columns; first += columns, block += block_bytes(&s)) {
      UNROLLED for (int v = 0; v < 4; ++v) {
        b.bias.narrow[v] = vld1q_s32((const int32_t *)block + 4 * v);
      }
      b.weight = block + 64, b.channels = sw_min(s.columns - first, columns);
      const int is_paired =
          repays_pairs(rows) && prepare_block(&b, 1, copy + copy_bytes(&s, scheme));
      (is_paired ? multiply_pairs
       : scheme == INT8
           ? multiply_int8
           : multiply_int16)(&b, rows, (int8_t *)p->out.data + begin * b.out_pitch + first * bytes);
    }
  }
}

#endif

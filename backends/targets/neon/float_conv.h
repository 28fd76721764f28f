/* Layers with float activations, over int8 weights if the including file defines IS_QUANTIZED as 1
 * and otherwise over fp16 ones. An item is one block of channels over one band of rows.
 *
 * A quantized row's steps span 256 values from its own least one. It is stored as signed bytes, and
 * what they lack is made up from each filter's sum. The products are those of tiles.h, or of
 * pairs.h in a file that includes it first. */
#ifndef SW_NEON_FLOAT_CONV_H
#define SW_NEON_FLOAT_CONV_H

#include "float_rows.h"
#include "maybe_pairs.h"

#include "floats.h"

#include "floats/finish.h"

#define FLOAT_BAND_ROWS 60
enum { BYTE_TILE_ROWS = 4, HALF_TILE_ROWS = 5 };

typedef struct {
  /* Its weights, and as its bias each filter's sum. */
  sw_block block;
  float32x4_t bias[4], scales[4];
  const int8_t *rows[FLOAT_BAND_ROWS];
  sw_row_scale row_scales[FLOAT_BAND_ROWS];
  float *out;
  ptrdiff_t pitch;
} job;

SW_FOLDED void store_row(const job *j, ptrdiff_t row, const float32x4_t *results) {
  float *const out = j->out + row * j->pitch;
  if (SW_UNLIKELY(j->block.channels < WIDE_BLOCK)) {
    float whole[WIDE_BLOCK];
    UNROLLED for (int v = 0; v < 4; ++v) { vst1q_f32(whole + 4 * v, results[v]); }
    sw_copy_floats(out, whole, j->block.channels);
    return;
  }
  UNROLLED for (int v = 0; v < 4; ++v) { vst1q_f32(out + 4 * v, results[v]); }
}

SW_FOLDED void byte_tile(const job *j, ptrdiff_t first, int rows, int is_paired) {
  const sw_block *const b = &j->block;
  const int8_t *x[TILE_ROWS];
  int32x4_t sums[TILE_SUMS];
  UNROLLED for (int r = 0; r < rows; ++r) { x[r] = j->rows[first + r]; }
  UNROLLED for (int i = 0; i < TILE_SUMS; ++i) { sums[i] = vdupq_n_s32(0); }
  if (is_paired)
    add_run(sums, x, 0, b->chunks, b->weight, rows);
  else
    dense_run(sums, x, 0, b->chunks, b->weight, rows, 4, SW_DENSE, INT8);
  UNROLLED for (int r = 0; r < rows; ++r) {
    const sw_row_scale row = j->row_scales[first + r];
    float32x4_t results[4];
    UNROLLED for (int v = 0; v < 4; ++v) {
      const int32x4_t exact = vmlaq_n_s32(is_paired ? four_channels(sums, r, v) : sums[4 * r + v],
                                          b->bias.narrow[v], row.offset);
      const float32x4_t scale = vmulq_n_f32(j->scales[v], row.scale);
      results[v] = vaddq_f32(vmulq_f32(vcvtq_f32_s32(exact), scale), j->bias[v]);
    }
    store_row(j, first + r, results);
  }
}

/* One input of each row, by 16 weights. A macro, since the lane must be a literal. */
#define HALVES_ON_LANE(lane)                                                                       \
  UNROLLED for (int v = 0; v < 4; v += 2, weight += 16) {                                          \
    const float16x8_t halves = vreinterpretq_f16_s8(vld1q_s8(weight));                             \
    const float32x4_t w[2] = {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};      \
    UNROLLED for (int i = 0; i < 2 * rows; ++i) {                                                  \
      float32x4_t *const sum = &sums[i / 2 * 4 + v + i % 2];                                       \
      *sum = vfmaq_laneq_f32(*sum, w[i % 2], values[i / 2], lane);                                 \
    }                                                                                              \
  }

SW_FOLDED void half_tile(const job *j, ptrdiff_t first, int rows) {
  const int8_t *weight = j->block.weight;
  const ptrdiff_t length = j->block.chunks;
  const float *x[HALF_TILE_ROWS];
  float32x4_t sums[4 * HALF_TILE_ROWS], values[HALF_TILE_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = (const float *)j->rows[first + r];
    UNROLLED for (int v = 0; v < 4; ++v) { sums[4 * r + v] = j->bias[v]; }
  }
  ptrdiff_t at = 0;
  SW_NOT_UNROLLED for (; at != (length & ~3); at += 4) {
    UNROLLED for (int r = 0; r < rows; ++r) { values[r] = vld1q_f32(x[r] + at); }
    HALVES_ON_LANE(0)
    HALVES_ON_LANE(1)
    HALVES_ON_LANE(2)
    HALVES_ON_LANE(3)
  }
  SW_NOT_UNROLLED for (; at != length; ++at) {
    UNROLLED for (int r = 0; r < rows; ++r) { values[r] = vld1q_dup_f32(x[r] + at); }
    HALVES_ON_LANE(0)
  }
  UNROLLED for (int r = 0; r < rows; ++r) { store_row(j, first + r, sums + 4 * r); }
}

SW_FOLDED void float_tile(const job *j, ptrdiff_t first, int rows, int is_paired) {
  if (IS_QUANTIZED)
    byte_tile(j, first, rows, is_paired);
  else
    half_tile(j, first, rows);
}

SW_FOLDED void float_tiles(const job *j, ptrdiff_t count, int rows, int is_paired) {
  ptrdiff_t row = 0;
  for (; row + rows <= count; row += rows)
    float_tile(j, row, rows, is_paired);
  for (; rows > 2 && row + 2 <= count; row += 2)
    float_tile(j, row, 2, is_paired);
  if (row < count)
    float_tile(j, row, 1, is_paired);
}

SW_SHARED void paired_tiles(const job *j, int32_t count) { float_tiles(j, count, PAIR_ROWS, 1); }

SW_SHARED void single_tiles(const job *j, int32_t count) {
  float_tiles(j, count, IS_QUANTIZED ? BYTE_TILE_ROWS : HALF_TILE_ROWS, 0);
}

SW_FOLDED void load_block(float32x4_t *vectors, const sw_tensor *values, int32_t first,
                          int32_t channels) {
  float whole[WIDE_BLOCK];
  const float *from = (const float *)values->data + first;
  if (SW_UNLIKELY(channels < WIDE_BLOCK)) {
    UNROLLED for (int v = 0; v < 4; ++v) { vst1q_f32(whole + 4 * v, vdupq_n_f32(0)); }
    sw_copy_floats(whole, from, channels);
    from = whole;
  }
  UNROLLED for (int v = 0; v < 4; ++v) { vectors[v] = vld1q_f32(from + 4 * v); }
}

/* Scratch has the patches that are gathered, the band of bytes, and a block of repacked weights.
 * float_layers.py computes the same size. */
typedef struct {
  int64_t patch_pitch, band_at, band_pitch, weights_at, bytes;
  int32_t is_paired;
} places;

SW_FOLDED places places_of(const sw_float_conv_params *p, const sw_conv_shape *s) {
  const int64_t rows = sw_min(sw_float_rows(p), FLOAT_BAND_ROWS);
  const int64_t length = (int64_t)s->taps * s->group_in;
  places at;
  at.patch_pitch = sw_rows_are_given(s) ? 0 : (length + 3) / 4 * 16;
  at.band_at = at.patch_pitch * (IS_QUANTIZED ? 1 : rows);
  at.band_pitch = IS_QUANTIZED ? (length + 15) / 16 * 16 : 0;
  at.weights_at = at.band_at + rows * at.band_pitch;
  at.is_paired = SW_HAS_PAIRS && repays_pairs(rows);
  at.bytes = at.weights_at + (at.is_paired ? repacked_bytes(1, s->chunks) : 0);
  return at;
}

SW_FOLDED sw_plan plan_float_conv(const sw_float_conv_params *p) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const int64_t bytes = places_of(p, &s).bytes;
  if (p->weight.element_bytes != (IS_QUANTIZED ? 1 : 2) || s.block != WIDE_BLOCK ||
      s.depth != (IS_QUANTIZED ? DEPTH : 1) || bytes > INT32_MAX)
    return sw_decline();
  sw_plan plan = sw_work(sw_ceil_div(sw_float_rows(p), FLOAT_BAND_ROWS) * s.groups * s.blocks,
                         (int64_t)sw_elements(&p->out) * (s.chunks + 6) / 7);
  plan.scratch_bytes = bytes;
  return plan;
}

/* Blocks [begin, end) of one group, over the band's rows. */
SW_FOLDED void run_blocks(const sw_float_conv_params *p, const sw_conv_shape *s, job *j,
                          int32_t group, int32_t begin, int32_t end, int32_t top, int32_t rows,
                          int8_t *repacked) {
  sw_block *const b = &j->block;
  const ptrdiff_t block_bytes = (ptrdiff_t)s->chunks * WIDE_BLOCK * (IS_QUANTIZED ? DEPTH : 2);
  for (int32_t block = begin; block < end; ++block) {
    const int32_t first = group * s->group_out + block * WIDE_BLOCK;
    b->channels = sw_min(WIDE_BLOCK, s->group_out - block * WIDE_BLOCK);
    b->weight = (const int8_t *)p->weight.data + (group * s->blocks + block) * block_bytes;
    j->out = (float *)p->out.data + top * j->pitch + first;
    load_block(j->bias, &p->bias, first, b->channels);
    if (IS_QUANTIZED) {
      load_block(j->scales, &p->scales, first, b->channels);
      UNROLLED for (int v = 0; v < 4; ++v) { b->bias.narrow[v] = vdupq_n_s32(0); }
      sw_add_weights(b, b->weight, b->chunks, 1, 4, INT8);
    }
    if (repacked && prepare_block(b, 1, repacked))
      paired_tiles(j, rows);
    else
      single_tiles(j, rows);
  }
}

SW_FOLDED void run_float_conv(const sw_float_conv_params *p, int32_t begin, int32_t end,
                              int8_t *memory) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const places at = places_of(p, &s);
  job j;
  j.block.chunks = s.chunks, j.pitch = s.out_channels;
  for (int32_t blocks; begin < end; begin += blocks) {
    const int32_t block = begin % s.blocks, group = begin / s.blocks % s.groups;
    const int32_t top = begin / s.blocks / s.groups * FLOAT_BAND_ROWS;
    const int32_t rows = sw_min(FLOAT_BAND_ROWS, sw_float_rows(p) - top);
    for (int32_t r = 0; r < rows; ++r) {
      const float *row = p->x.data;
      if (at.patch_pitch) {
        char *const patch = (char *)memory + (IS_QUANTIZED ? 0 : r * at.patch_pitch);
        sw_conv_gather(&conv, &s, top + r, group, patch);
        row = (const float *)patch;
      } else {
        row += (top + r) * s.in_channels + group * s.group_in;
      }
      j.rows[r] = (const int8_t *)row;
      if (IS_QUANTIZED) {
        int8_t *const bytes = memory + at.band_at + r * at.band_pitch;
        j.rows[r] = bytes, j.row_scales[r] = sw_quantize_row(row, s.taps * s.group_in, bytes);
      }
    }
    blocks = sw_min(s.blocks - block, end - begin);
    run_blocks(p, &s, &j, group, block, block + blocks, top, rows,
               at.is_paired ? memory + at.weights_at : NULL);
    for (int32_t r = top; r < top + rows; ++r)
      sw_float_finish(p, r * s.out_channels + group * s.group_out + block * WIDE_BLOCK,
                      sw_min(blocks * WIDE_BLOCK, s.group_out - block * WIDE_BLOCK));
  }
}

#define DEFINE_KERNEL(name)                                                                        \
  sw_plan name##_plan(const sw_float_conv_params *p) { return plan_float_conv(p); }                \
  void name(const sw_float_conv_params *p, int32_t begin, int32_t end, void *scratch) {            \
    run_float_conv(p, begin, end, scratch);                                                        \
  }

#endif

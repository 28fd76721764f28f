/* Register tiles: 4 rows by 16 output channels, or 8 by 8 or 4. A row is a pixel, or one plane of a
 * split pixel. The two bytes of 8 channels' int16 weights count as 16 channels.
 *
 * For SDOT, weights come in blocks of 8 or 16 channels with a depth of 4, so one vector holds a
 * chunk of four channels. A value's address is a pixel's offset plus a run's offset, both from
 * tables. */
#ifndef SW_NEON_TILES_H
#define SW_NEON_TILES_H

#include "block.h"

/* Half of the registers hold sums. */
#define TILE_SUMS 16
#define TILE_ROWS 8
/* Where a tile of one split pixel has the sums of its weights. */
#define WEIGHT_SUMS 8

typedef enum {
  /* All channels read the same four values in a chunk. */
  SW_DENSE,
  /* The same, and each pixel has a bias too. */
  SW_DENSE_WITH_PIXEL_BIAS,
  /* The same, for one split pixel and int8 weights. It also sums the weights, in place of
   * `sw_add_split_bias`, and so loads them only once. */
  SW_DENSE_ALONE,
  /* The same, where every run is one chunk. */
  SW_DENSE_BY_CHUNK,
  /* Each channel reads its own values, which are laid out as its weights are. Every run is one
   * chunk: four int8 values, or one int16. */
  SW_DEPTHWISE
} sw_tile_kind;

SW_FOLDED int8x16x2_t load_filters(const int8_t *weight, sw_scheme scheme) {
  if (scheme == INT16)
    return sw_load_split(weight);
  const int8x16x2_t filters = {{vld1q_s8(weight), vld1q_s8(weight + 16)}};
  return filters;
}

/* A macro, since the lane must be a literal. */
#define CHUNK_ON_LANE(lane)                                                                        \
  UNROLLED for (int v = 0; v < vectors; v += 2, weight += 32) {                                    \
    const int8x16x2_t filters = load_filters(weight, scheme);                                      \
    UNROLLED for (int i = 0, count = vectors > 1 ? 2 * rows : rows; i < count; ++i) {              \
      int32x4_t *sum = &sums[i % rows * vectors + v + i / rows];                                   \
      *sum = sw_dot_lane(*sum, filters.val[i / rows], values[i % rows], lane);                     \
    }                                                                                              \
    UNROLLED for (int i = 0, count = kind == SW_DENSE_ALONE ? 2 : 0; i < count; ++i) {             \
      int32x4_t *sum = &sums[WEIGHT_SUMS + v + i];                                                 \
      *sum = sw_add_fours(*sum, filters.val[i]);                                                   \
    }                                                                                              \
  }

/* Each split weight lacks 128. The sums after the tile's own gather minus that share of a row's. */
SW_FOLDED void add_values(int32x4_t *sums, const int8x16_t *values, int rows, sw_scheme scheme) {
  UNROLLED for (int r = 0, count = scheme == INT16 ? rows : 0; r < count; ++r) {
    sums[TILE_SUMS + r] = sw_dot(sums[TILE_SUMS + r], values[r], vdupq_n_s8(INT8_MIN));
  }
}

/* The next four add a chunk or a run to the sums, and return the weights that follow it. */
SW_FOLDED const int8_t *dense_chunk(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                    const int8_t *weight, int rows, int vectors, sw_tile_kind kind,
                                    sw_scheme scheme) {
  int8x16_t values[TILE_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) { values[r] = sw_load_chunk(x[r] + at); }
  add_values(sums, values, rows, scheme);
  CHUNK_ON_LANE(0)
  return weight;
}

SW_FOLDED const int8_t *dense_run(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                  ptrdiff_t chunks, const int8_t *weight, int rows, int vectors,
                                  sw_tile_kind kind, sw_scheme scheme) {
  int8x16_t values[TILE_ROWS];
  const ptrdiff_t whole = at + 4 * (chunks & ~3);
  for (; at != whole; at += 16) {
    UNROLLED for (int r = 0; r < rows; ++r) { values[r] = vld1q_s8(x[r] + at); }
    add_values(sums, values, rows, scheme);
    CHUNK_ON_LANE(0)
    CHUNK_ON_LANE(1)
    CHUNK_ON_LANE(2)
    CHUNK_ON_LANE(3)
  }
  if (!(chunks & 3))
    return weight;
  if (chunks & 2) {
    UNROLLED for (int r = 0; r < rows; ++r) {
      values[r] = vcombine_s8(vld1_s8(x[r] + at), vdup_n_s8(0));
    }
    add_values(sums, values, rows, scheme);
    CHUNK_ON_LANE(0)
    CHUNK_ON_LANE(1)
    at += 8;
  }
  return chunks & 1 ? dense_chunk(sums, x, at, weight, rows, vectors, kind, scheme) : weight;
}

SW_FOLDED const int8_t *depthwise_chunk(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                        const int8_t *weight, int rows, int vectors) {
  UNROLLED for (int i = 0; i < rows * vectors; ++i) {
    const int within = i % vectors * 16;
    sums[i] = sw_dot(sums[i], vld1q_s8(weight + within), vld1q_s8(x[i / vectors] + at + within));
  }
  return weight + 16 * vectors;
}

SW_FOLDED int32x4_t add_wide(int32x4_t sum, int32x2_t terms) {
  return vreinterpretq_s32_s64(vaddw_s32(vreinterpretq_s64_s32(sum), terms));
}

/* Over int16 weights, each vector of sums has two lanes of 64 bits. */
SW_FOLDED const int8_t *depthwise_tap(int32x4_t *sums, const int8_t *const *x, ptrdiff_t at,
                                      const int8_t *weight, int rows, int vectors,
                                      sw_scheme scheme) {
  UNROLLED for (int v = 0; v < vectors; v += 2 * sw_weight_bytes(scheme)) {
    const int16x8_t w =
        scheme == INT16 ? vreinterpretq_s16_s8(vld1q_s8(weight)) : vmovl_s8(vld1_s8(weight));
    weight += 8 * sw_weight_bytes(scheme);
    UNROLLED for (int r = 0; r < rows; ++r) {
      const int16x8_t values = vreinterpretq_s16_s8(vld1q_s8(x[r] + at + 8 * v));
      int32x4_t *sum = &sums[r * vectors + v];
      if (scheme == INT16) {
        const int32x4_t low = vmull_s16(vget_low_s16(values), vget_low_s16(w));
        const int32x4_t high = vmull_high_s16(values, w);
        sum[0] = add_wide(sum[0], vget_low_s32(low)), sum[1] = add_wide(sum[1], vget_high_s32(low));
        sum[2] = add_wide(sum[2], vget_low_s32(high));
        sum[3] = add_wide(sum[3], vget_high_s32(high));
      } else {
        sum[0] = vmlal_s16(sum[0], vget_low_s16(values), vget_low_s16(w));
        sum[1] = vmlal_high_s16(sum[1], values, w);
      }
    }
  }
  return weight;
}

/* Four channels of a pixel, from the products of both its planes by both bytes of the weights. */
SW_FOLDED int32x4_t join_wide(const sw_block *b, const int32x4_t *sums, int pixel, int v) {
  int64x2_t first = b->bias.wide[2 * v], second = b->bias.wide[2 * v + 1];
  UNROLLED for (int i = 0; i < 4; ++i) {
    const int row = 2 * pixel + i / 2, factor = 1 << 8 * (i / 2 + i % 2);
    int32x4_t part = sums[4 * row + 2 * v + i % 2];
    if (i % 2 == 0)
      part = vsubq_s32(part, vdupq_n_s32(vaddvq_s32(sums[TILE_SUMS + row])));
    first = vmlal_n_s32(first, vget_low_s32(part), factor);
    second = vmlal_high_n_s32(second, part, factor);
  }
  return sw_narrow_sums(b, first, second, v);
}

SW_FOLDED int planes_of(sw_tile_kind kind, sw_scheme scheme) {
  return scheme == INT8 || kind == SW_DEPTHWISE ? 1 : 2;
}

SW_FOLDED void tile(const sw_block *b, ptrdiff_t pixel, int8_t *out, int pixels, int vectors,
                    sw_tile_kind kind, sw_scheme scheme) {
  const int planes = planes_of(kind, scheme), rows = pixels * planes;
  int32x4_t sums[TILE_SUMS + TILE_ROWS], joined[TILE_SUMS];
  const int8_t *x[TILE_ROWS], *weight = b->weight;
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = b->x + b->pixels[pixel + r / planes] + r % planes * b->plane;
    sums[TILE_SUMS + r] = vdupq_n_s32(0);
  }
  UNROLLED for (int i = 0; i < rows * vectors; ++i) {
    const int has_bias = planes == 1 || (scheme == INT16X8 && i / vectors % 2 == 0);
    sums[i] = has_bias ? b->bias.narrow[i % vectors] : vdupq_n_s32(0);
    if (kind == SW_DENSE_WITH_PIXEL_BIAS)
      sums[i] = vaddq_s32(sums[i], vdupq_n_s32(b->pixel_bias[pixel + i / vectors]));
  }
  UNROLLED for (int v = 0, count = kind == SW_DENSE_ALONE ? vectors : 0; v < count; ++v) {
    sums[WEIGHT_SUMS + v] = vdupq_n_s32(0);
  }
  const int32_t *run = b->runs, *const end = run + b->run_count;
  do {
    if (kind == SW_DEPTHWISE && scheme == INT8)
      weight = depthwise_chunk(sums, x, *run, weight, rows, vectors);
    else if (kind == SW_DEPTHWISE)
      weight = depthwise_tap(sums, x, *run, weight, rows, vectors, scheme);
    else if (kind == SW_DENSE_BY_CHUNK)
      weight = dense_chunk(sums, x, *run, weight, rows, vectors, kind, scheme);
    else
      weight = dense_run(sums, x, *run, b->chunks, weight, rows, vectors, kind, scheme);
  } while (++run != end);
  const int kept = vectors / sw_weight_bytes(scheme);
  UNROLLED for (int i = 0; i < pixels * kept; ++i) {
    const int low = i / kept * 2 * kept + i % kept;
    if (kind == SW_DENSE_ALONE)
      sums[low] = vmlaq_n_s32(sums[low], sums[WEIGHT_SUMS + i], 128);
    if (scheme != INT16)
      joined[i] = planes == 1 ? sums[i] : vmlaq_n_s32(sums[low], sums[low + kept], 256);
    else if (planes == 1)
      joined[i] = sw_narrow_sums(b, vreinterpretq_s64_s32(sums[2 * i]),
                                 vreinterpretq_s64_s32(sums[2 * i + 1]), i % 2);
    else
      joined[i] = join_wide(b, sums, i / 2, i % 2);
  }
  sw_store_tile(b, joined, out + pixel * b->out_pitch, pixels, kept, scheme);
}

/* Computes `count` pixels of a block whose chunks are so many vectors of weights. With one, a
 * dense block's second is padding. */
SW_FOLDED void sw_tiles(const sw_block *b, ptrdiff_t count, int8_t *out, int vectors,
                        sw_tile_kind kind, sw_scheme scheme) {
  const int pixels = (vectors > 1 ? TILE_SUMS / vectors : TILE_ROWS) / planes_of(kind, scheme);
  ptrdiff_t pixel = 0;
  if (kind == SW_DENSE_ALONE) {
    tile(b, 0, out, 1, vectors, kind, scheme);
    return;
  }
  for (; pixel + pixels <= count; pixel += pixels)
    tile(b, pixel, out, pixels, vectors, kind, scheme);
  if (pixels > 2 && pixel + pixels / 2 <= count) {
    tile(b, pixel, out, pixels / 2, vectors, kind, scheme);
    pixel += pixels / 2;
  }
  for (; pixel < count; ++pixel)
    tile(b, pixel, out, 1, vectors, kind, scheme);
}

#endif

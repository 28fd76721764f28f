/* One block of output channels: its constants, and the output stage of its tiles. */
#ifndef SW_NEON_BLOCK_H
#define SW_NEON_BLOCK_H

#include "schemes.h"

typedef struct {
  union {
    int32_t each[WIDE_BLOCK];
    int32x4_t narrow[4];
    /* Under int16 weights. */
    int64x2_t wide[4];
  } bias;
  /* The shift that narrows a 64-bit sum, which is to the left and so negative. */
  int32x4_t dropped[2];
  sw_factors factors[4];
  /* For int16 results, `low` and `high` hold int16 lanes. */
  sw_bounds bounds;
  const int8_t *x, *weight;
  const int32_t *pixels, *runs, *pixel_bias;
  /* The pitches are in bytes. */
  ptrdiff_t run_count, chunks, out_pitch, plane;
  /* Its first channel, how many exist, and whether any has a shift below 1. */
  int32_t first, channels, grows;
  /* Whether it takes two chunks at a time, in pairs.h or whole_values.h. */
  int32_t is_paired;
} sw_block;

SW_FOLDED void sw_block_bounds(sw_block *b, int32_t zero_point, int32_t low, int32_t high,
                               sw_scheme scheme) {
  b->bounds = sw_bounds_of(zero_point, low, high);
  if (scheme != INT8) {
    b->bounds.low = vreinterpretq_s8_s16(vdupq_n_s16((int16_t)low));
    b->bounds.high = vreinterpretq_s8_s16(vdupq_n_s16((int16_t)high));
  }
}

SW_FOLDED void sum_chunks(int32x4_t *sums, const int8_t *weight, int chunks, int vectors,
                          sw_scheme scheme) {
  UNROLLED for (int i = 0; i < chunks * vectors; ++i) {
    const int8x16_t filters = vld1q_s8(weight + 16 * i);
    sums[i % vectors] = scheme == INT16
                            ? vpadalq_s16(sums[i % vectors], vreinterpretq_s16_s8(filters))
                            : sw_add_fours(sums[i % vectors], filters);
  }
}

/* Adds to each channel's bias `factor` times the sum of its weights in so many chunks. */
SW_FOLDED void sw_add_weights(sw_block *b, const int8_t *weight, ptrdiff_t chunks, int32_t factor,
                              int vectors, sw_scheme scheme) {
  int32x4_t sums[4];
  UNROLLED for (int v = 0; v < vectors; ++v) { sums[v] = vdupq_n_s32(0); }
  const int8_t *const end = weight + 16 * vectors * chunks;
  const int8_t *const whole = weight + 16 * vectors * (chunks & ~3);
  SW_NOT_UNROLLED for (; weight != whole; weight += 64 * vectors) {
    sum_chunks(sums, weight, 4, vectors, scheme);
  }
  SW_NOT_UNROLLED for (; weight != end; weight += 16 * vectors) {
    sum_chunks(sums, weight, 1, vectors, scheme);
  }
  UNROLLED for (int v = 0; v < vectors; ++v) {
    if (scheme == INT16)
      b->bias.wide[v] =
          vmlal_n_s32(b->bias.wide[v], vget_low_s32(vpaddq_s32(sums[v], sums[v])), factor);
    else
      b->bias.narrow[v] = vmlaq_n_s32(b->bias.narrow[v], sums[v], factor);
  }
}

/* Restores the 128 that each split input lacks. */
SW_FOLDED void sw_add_split_bias(sw_block *b, ptrdiff_t chunks, int32_t block, sw_scheme scheme) {
  if (scheme == INT16 || block == WIDE_BLOCK)
    sw_add_weights(b, b->weight, chunks, 128, 4, scheme);
  else
    sw_add_weights(b, b->weight, chunks, 128, 2, scheme);
}

/* Four channels' 64-bit sums, from channel 4 * `v`, as `sw_rescale_wide` narrows them. */
SW_FOLDED int32x4_t sw_narrow_sums(const sw_block *b, int64x2_t first, int64x2_t second, int v) {
  return vqmovn_high_s64(vqmovn_s64(vshlq_s64(first, vmovl_s32(vget_low_s32(b->dropped[v])))),
                         vshlq_s64(second, vmovl_high_s32(b->dropped[v])));
}

SW_FOLDED void store_int8(const sw_block *b, const int32x4_t *sums, int8_t *out, int pixels,
                          int vectors) {
  const int count = pixels * vectors;
  const ptrdiff_t pitch = b->out_pitch, channels = b->channels;
  int8x16_t bytes[8];
  UNROLLED for (int i = 0; i < count; i += 4) {
    int32x4_t steps[4];
    UNROLLED for (int k = 0; k < 4; ++k) {
      steps[k] = sw_shrink(sums[(i + k) % count], &b->factors[k % vectors]);
    }
    const int8x16_t all = bytes[i / vectors] = sw_narrow(steps, &b->bounds);
    if (vectors < 4)
      bytes[(i + 2) / vectors] = vextq_s8(all, all, 8);
    if (vectors == 1)
      bytes[i + 1] = vextq_s8(all, all, 4), bytes[i + 3] = vextq_s8(all, all, 12);
  }
  if (SW_UNLIKELY(channels < 4 * vectors)) {
    UNROLLED for (int r = 0; r < pixels; ++r) {
      sw_store_first(out + r * pitch, bytes[r], channels & (4 * vectors - 1));
    }
    return;
  }
  UNROLLED for (int r = 0; r < pixels; ++r) {
    sw_store_first(out + r * pitch, bytes[r], 4 * vectors);
  }
}

SW_FOLDED void store_int16(const sw_block *b, const int32x4_t *sums, int8_t *out, int pixels,
                           int vectors) {
  const int count = pixels * vectors;
  const ptrdiff_t pitch = b->out_pitch;
  const int32_t size = 2 * b->channels;
  /* Each starts with the results of the sums of its index. */
  int8x16_t bytes[16];
  UNROLLED for (int i = 0; i < count; i += 2) {
    const int16x8_t steps =
        vqmovn_high_s32(vqmovn_s32(sw_shrink(sums[i], &b->factors[i % vectors])),
                        sw_shrink(sums[(i + 1) % count], &b->factors[(i + 1) % vectors]));
    bytes[i] = vreinterpretq_s8_s16(vminq_s16(vmaxq_s16(steps, vreinterpretq_s16_s8(b->bounds.low)),
                                              vreinterpretq_s16_s8(b->bounds.high)));
    bytes[i + 1] = vextq_s8(bytes[i], bytes[i], 8);
  }
  if (SW_UNLIKELY(size < 8 * vectors)) {
    UNROLLED for (int r = 0; r < pixels; ++r) {
      sw_store_first(out + r * pitch, bytes[r * vectors],
                     vectors < 4 ? size & (8 * vectors - 1) : size);
      if (vectors == 4 && size > 16)
        sw_store_first(out + r * pitch + 16, bytes[r * vectors + 2], size - 16);
    }
    return;
  }
  UNROLLED for (int i = 0; i < count; i += vectors > 1 ? 2 : 1) {
    sw_store_first(out + i / vectors * pitch + i % vectors * 8, bytes[i], 8 * vectors);
  }
}

/* Rescales and stores the sums of some pixels, each of 4 * `vectors` channels. */
SW_FOLDED void sw_store_tile(const sw_block *b, int32x4_t *sums, int8_t *out, int pixels,
                             int vectors, sw_scheme scheme) {
  if (SW_UNLIKELY(b->grows)) {
    UNROLLED for (int i = 0; i < pixels * vectors; ++i) {
      sums[i] = sw_grow(sums[i], &b->factors[i % vectors]);
    }
  }
  if (scheme == INT8)
    store_int8(b, sums, out, pixels, vectors);
  else
    store_int16(b, sums, out, pixels, vectors);
}

#endif

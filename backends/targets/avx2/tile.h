/* The one tile of the integer layers: a few rows of values against a few vectors of weights.
 *
 * In each step, a lane multiplies four bytes of values. A dense layer gives every lane the same
 * four, and a depthwise layer gives each its own. A value's address is a row's offset plus a
 * step's, both from tables. */
#ifndef SW_X86_TILE_H
#define SW_X86_TILE_H

#include "vectors.h"

/* What a lane does in a step. filters.h packs the weights for each. */
typedef enum {
  /* Two int16 values by two int16 weights. */
  PAIRS,
  /* The same, for sums of 64 bits. Each is kept in the two parts that sw_math.h describes. */
  SPLIT,
  /* Four unsigned values by four signed weights. */
  QUADS,
  /* Four signed values by the magnitudes of four weights. Where a weight is negative, a mask first
   * inverts its value. No pair of such products overflows int16, so it is exact without VNNI. */
  MASKED
} sw_form;

#define MOST_TILE_ROWS 8
/* A panel is the channels of one tile. */
#define PANEL (PANEL_VECTORS * LANES)

/* For each vector of channels: the vectors in a step of its weights, and in its `bias`. */
SW_INLINE int sw_step_vectors(sw_form form) { return form == MASKED ? 2 : 1; }
SW_INLINE int sw_bias_vectors(sw_form form) { return form == SPLIT ? 4 : 1; }

/* As many as leave registers for the weights and the products. */
SW_INLINE int sw_tile_rows(sw_form form, int vectors) {
  if (vectors == 1 && form != SPLIT)
    return MOST_TILE_ROWS;
  return LANES == 8 && !HAS_VNNI && (form == QUADS || form == MASKED) ? 5 : 6;
}

/* What the tiles of one panel share. */
typedef struct {
  const char *x;
  /* In bytes. */
  const int32_t *rows, *steps;
  int32_t step_count;
  const sw_vector *bias, *weights;
  /* The results, and the vectors from one row's to the next and from one vector's to the next. */
  sw_vector *sums;
  ptrdiff_t row_pitch, vector_pitch;
  /* In a dense layer: the next panel's weights, of which each step prefetches so many bytes. */
  uintptr_t ahead, ahead_bytes;
} sw_tiling;

/* As `sw_narrow_sum`. `bias` has the even lanes' and the odd lanes' as int64, and then the bits
 * that they drop. AVX2 shifts only unsigned int64, so an offset makes the sums positive. */
SW_INLINE sw_vector sw_join_parts(sw_vector wrapped, sw_vector upper, const sw_vector *bias) {
  const sw_vector lower = VEC(sub_epi32)(wrapped, VEC(slli_epi32)(upper, 16));
  const sw_vector lowers[2] = {sw_even_lanes(lower), VEC(srli_epi64)(lower, 32)};
  const sw_vector uppers[2] = {upper, VEC(srli_epi64)(upper, 32)};
  const sw_vector offset = VEC(slli_epi64)(sw_splat(1), 60);
  sw_vector sums[2];
  UNROLLED for (int i = 0; i < 2; ++i) {
    const sw_vector joined = VEC(add_epi64)(VEC(mul_epi32)(uppers[i], sw_splat(65536)), lowers[i]);
    const sw_vector raised = VEC(add_epi64)(joined, VEC(add_epi64)(bias[i], offset));
    sums[i] =
        VEC(sub_epi64)(VEC(srlv_epi64)(raised, bias[2 + i]), VEC(srlv_epi64)(offset, bias[2 + i]));
  }
  const sw_vector low = sw_even_lanes(sums[0]) | VEC(slli_epi64)(sums[1], 32);
  const sw_vector high = VEC(srli_epi64)(sums[0], 32) | (sums[1] ^ sw_even_lanes(sums[1]));
  return sw_saturate_unless_equal(low, high, VEC(srai_epi32)(low, 31), high);
}

/* How a tile finds its values. */
typedef enum {
  DENSE,
  /* Dense, with each step after the last. It needs no table of steps, and prefetches nothing. */
  CONTIGUOUS,
  DEPTHWISE
} sw_reading;

SW_INLINE void sw_tile(sw_tiling *t, int32_t first, int rows, int vectors, sw_form form,
                       sw_reading reading) {
  /* In the type that the instructions add in. GCC keeps a second copy of sums that have another. */
  sw_lanes32 sums[MOST_TILE_ROWS][4], uppers[MOST_TILE_ROWS][2];
  const char *x[MOST_TILE_ROWS];
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = t->x + t->rows[first + r];
    UNROLLED for (int v = 0; v < vectors; ++v) {
      if (form == SPLIT)
        sums[r][v] = uppers[r][v] = (sw_lanes32)sw_splat(0);
      else
        sums[r][v] = (sw_lanes32)t->bias[v];
    }
  }
  const sw_vector *packed = t->weights;
  const ptrdiff_t count = t->step_count;
  uintptr_t ahead = t->ahead;
  ptrdiff_t step = 0;
  _Pragma("GCC unroll 2") do {
    const ptrdiff_t offset = reading == CONTIGUOUS ? 4 * step : t->steps[step];
    if (reading == DENSE)
      __builtin_prefetch((const void *)(ahead += t->ahead_bytes), 0, 2);
    UNROLLED for (int r = 0; r < rows; ++r) {
      const sw_vector values =
          reading == DEPTHWISE ? sw_load(x[r] + offset) : sw_broadcast(x[r] + offset);
      UNROLLED for (int v = 0; v < vectors; ++v) {
        const sw_vector before = (sw_vector)sums[r][v], weight = packed[v * sw_step_vectors(form)];
        if (form == SPLIT) {
          const sw_vector products = VEC(madd_epi16)(values, weight);
          sums[r][v] = (sw_lanes32)VEC(add_epi32)(before, products);
          uppers[r][v] += (sw_lanes32)VEC(srai_epi32)(products, 16);
          SW_KEEP(sums[r][v]);
          SW_KEEP(uppers[r][v]);
          continue;
        }
        sums[r][v] = (sw_lanes32)(form == PAIRS ? sw_dot_pairs(before, values, weight)
                                  : form == QUADS
                                      ? sw_dot_quads(before, values, weight)
                                      : sw_dot_quads(before, weight, values ^ packed[2 * v + 1]));
        SW_KEEP(sums[r][v]);
      }
    }
    packed += vectors * sw_step_vectors(form);
  }
  while (++step != count)
    ;
  t->ahead = ahead;
  sw_vector *const results = t->sums + first * t->row_pitch;
  UNROLLED for (int r = 0; r < rows; ++r) UNROLLED for (int v = 0; v < vectors; ++v)
      results[r * t->row_pitch + v * t->vector_pitch] =
          form == SPLIT
              ? sw_join_parts((sw_vector)sums[r][v], (sw_vector)uppers[r][v], t->bias + 4 * v)
              : (sw_vector)sums[r][v];
}

/* Calls `tile(first, rows)` over `count` rows, with a constant `rows` of at most `most`. It avoids
 * a last tile of one row, whose few sums would wait on one another. */
#define SW_FOR_EACH_TILE_OF(count, most, tile)                                                     \
  do {                                                                                             \
    int32_t first_ = 0;                                                                            \
    for (; (count) - first_ >= (most) && (count) - first_ != (most) + 1; first_ += (most))         \
      tile(first_, (most));                                                                        \
    while (first_ < (count)) {                                                                     \
      const int32_t left_ = (count) - first_;                                                      \
      if (left_ == 4 || left_ > 6) {                                                               \
        tile(first_, 4);                                                                           \
        first_ += 4;                                                                               \
      } else if (left_ > 2) {                                                                      \
        tile(first_, 3);                                                                           \
        first_ += 3;                                                                               \
      } else if (left_ == 2) {                                                                     \
        tile(first_, 2);                                                                           \
        first_ += 2;                                                                               \
      } else {                                                                                     \
        tile(first_, 1);                                                                           \
        first_ += 1;                                                                               \
      }                                                                                            \
    }                                                                                              \
  } while (0)

SW_INLINE void sw_tiles(sw_tiling *t, int32_t count, int vectors, sw_form form,
                        sw_reading reading) {
#define SW_TILE(first, rows) sw_tile(t, first, rows, vectors, form, reading)
  SW_FOR_EACH_TILE_OF(count, sw_tile_rows(form, vectors), SW_TILE);
}

#endif

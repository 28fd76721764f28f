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
  /* In a dense layer: the next panel's weights, of which every two steps prefetch so many bytes. */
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

/* Over SPLIT, each vector of channels has two of `sums`. */
SW_INLINE void sw_step(sw_vector sums[][4], const char *const *x, ptrdiff_t offset,
                       const sw_vector *packed, int rows, int vectors, sw_form form,
                       sw_reading reading) {
  sw_vector weights[4];
  UNROLLED for (int v = 0; v < vectors; ++v) weights[v] = packed[v * sw_step_vectors(form)];
  UNROLLED for (int r = 0; r < rows; ++r) {
    sw_vector values = reading == DEPTHWISE ? sw_load(x[r] + offset) : sw_broadcast(x[r] + offset);
    SW_KEEP(values);
    UNROLLED for (int v = 0; v < vectors; ++v) {
      if (form == PAIRS) {
        sums[r][v] = sw_dot_pairs(sums[r][v], values, weights[v]);
      } else if (form == QUADS) {
        sums[r][v] = sw_dot_quads(sums[r][v], values, weights[v]);
      } else if (form == MASKED) {
        sums[r][v] = sw_dot_quads(sums[r][v], weights[v], sw_xor_with(values, packed + 2 * v + 1));
      } else {
        const sw_vector products = VEC(madd_epi16)(values, weights[v]);
        sums[r][2 * v] = sw_add_to(sums[r][2 * v], products);
        sums[r][2 * v + 1] = sw_add_to(sums[r][2 * v + 1], VEC(srai_epi32)(products, 16));
      }
    }
  }
}

SW_INLINE void sw_tile(sw_tiling *t, int32_t first, int rows, int vectors, sw_form form,
                       sw_reading reading) {
  sw_vector sums[MOST_TILE_ROWS][4];
  const char *x[MOST_TILE_ROWS];
  const int parts = form == SPLIT ? 2 * vectors : vectors;
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = t->x + t->rows[first + r];
    /* Or compilers add the base in each step. */
    __asm__("" : "+r"(x[r]));
    UNROLLED for (int v = 0; v < parts; ++v) sums[r][v] = form == SPLIT ? sw_splat(0) : t->bias[v];
  }
  const sw_vector *packed = t->weights;
  const ptrdiff_t count = t->step_count, pitch = vectors * sw_step_vectors(form);
  ptrdiff_t step = 0;
#define SW_STEP(i)                                                                                 \
  sw_step(sums, x, reading == CONTIGUOUS ? 4 * (step + i) : t->steps[step + i],                    \
          packed + i * pitch, rows, vectors, form, reading)
  if (count % 2) {
    SW_STEP(0);
    step = 1, packed += pitch;
  }
  for (; step != count; step += 2, packed += 2 * pitch) {
    if (reading == DENSE)
      __builtin_prefetch((const void *)(t->ahead += t->ahead_bytes), 0, 2);
    SW_STEP(0);
    SW_STEP(1);
  }
  sw_vector *const results = t->sums + first * t->row_pitch;
  UNROLLED for (int r = 0; r < rows; ++r) UNROLLED for (int v = 0; v < vectors; ++v)
      results[r * t->row_pitch + v * t->vector_pitch] =
          form == SPLIT ? sw_join_parts(sums[r][2 * v], sums[r][2 * v + 1], t->bias + 4 * v)
                        : sums[r][v];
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

/* A product of float matrices, whose right operand is packed in panels of columns. */
#ifndef SW_FLOATS_PRODUCT_H
#define SW_FLOATS_PRODUCT_H

#include "functions.h"
#include "sw_hints.h"

#define FLOAT_TILE_ROWS 6
#define FLOAT_PANEL (FLOAT_LANES * FLOAT_VECTORS)

static inline int32_t whole_vectors(int32_t count) {
  return sw_ceil_div(count, FLOAT_LANES) * FLOAT_LANES;
}

/* A panel is [depth, width], and only the last is narrower than `FLOAT_PANEL`. */
static inline int32_t panel_width(int32_t columns, int32_t first) {
  return sw_min(whole_vectors(columns - first), FLOAT_PANEL);
}

typedef struct {
  const float *a;
  const void *panel;
  float *out;
  ptrdiff_t a_pitch, out_pitch;
  int32_t depth;
  /* Whether the products are added to what `out` holds. */
  int adds;
} float_product;

/* A file may first define another way to read vector `v` of a panel's row `k`. */
#ifndef PANEL_VECTOR
#define PANEL_VECTOR(j, k, v, vectors)                                                             \
  floats_load((const float *)(j)->panel + ((k) * (vectors) + (v)) * FLOAT_LANES)
#endif

FLOAT_INLINE void product_tile(const float_product *j, int32_t first, int rows, int vectors) {
  floats sums[FLOAT_TILE_ROWS][FLOAT_VECTORS];
  const ptrdiff_t a_pitch = j->a_pitch, out_pitch = j->out_pitch;
  const float *const a = j->a + first * a_pitch;
  float *const out = j->out + first * out_pitch;
  FLOAT_UNROLLED for (int r = 0; r < rows; ++r) FLOAT_UNROLLED for (int v = 0; v < vectors; ++v)
      sums[r][v] =
          j->adds ? floats_load(out + r * out_pitch + v * FLOAT_LANES) : floats_splat(0.0f);
  ptrdiff_t k = 0;
  do {
    floats b[FLOAT_VECTORS];
    FLOAT_UNROLLED for (int v = 0; v < vectors; ++v) b[v] = PANEL_VECTOR(j, k, v, vectors);
    FLOAT_UNROLLED for (int r = 0; r < rows; ++r) {
      const floats value = floats_splat(a[r * a_pitch + k]);
      FLOAT_UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
          floats_fma(value, b[v], sums[r][v]);
    }
  } while (++k != j->depth);
  FLOAT_UNROLLED for (int r = 0; r < rows; ++r) FLOAT_UNROLLED for (int v = 0; v < vectors; ++v)
      floats_store(out + r * out_pitch + v * FLOAT_LANES, sums[r][v]);
}

FLOAT_INLINE void product_tiles(const float_product *j, int32_t rows, int vectors) {
  int32_t first = 0;
  for (; rows - first >= FLOAT_TILE_ROWS; first += FLOAT_TILE_ROWS)
    product_tile(j, first, FLOAT_TILE_ROWS, vectors);
  if (rows - first >= 4)
    product_tile(j, first, 4, vectors), first += 4;
  for (; first < rows; ++first)
    product_tile(j, first, 1, vectors);
}

/* It writes whole vectors. The depth is at least 1. */
SW_SHARED void multiply_panel(const float_product *j, int32_t rows, int32_t width) {
  if (width == FLOAT_PANEL)
    product_tiles(j, rows, FLOAT_VECTORS);
  else if (width == FLOAT_LANES)
    product_tiles(j, rows, 1);
  else if (FLOAT_VECTORS > 2 && width == 2 * FLOAT_LANES)
    product_tiles(j, rows, FLOAT_VECTORS > 2 ? 2 : 1);
  else if (FLOAT_VECTORS > 3)
    product_tiles(j, rows, FLOAT_VECTORS > 3 ? 3 : 1);
}

/* From a matrix that is stored by rows, `pitch` apart. Zeros fill each last vector. */
FLOAT_INLINE void pack_rows(const float *from, ptrdiff_t pitch, int32_t depth, int32_t columns,
                            float *to) {
  for (int32_t k = 0; k < depth; ++k, from += pitch)
    for (int32_t first = 0; first < columns; first += FLOAT_PANEL) {
      float *row = to + (ptrdiff_t)first * depth + k * panel_width(columns, first);
      const int32_t count = sw_min(columns - first, FLOAT_PANEL);
      FLOATS_FOR_EACH(count, floats_store(row + i, floats_load_some(from + first + i, n, 0)));
    }
}

/* The same, from one that is stored by columns. */
FLOAT_INLINE void pack_columns(const float *from, ptrdiff_t pitch, int32_t depth, int32_t columns,
                               float *to) {
  for (int32_t c = 0; c < whole_vectors(columns); c += FLOAT_SQUARE) {
    const int32_t first = c - c % FLOAT_PANEL, width = panel_width(columns, first);
    float *column = to + (ptrdiff_t)first * depth + c % FLOAT_PANEL;
    int32_t k = 0;
    for (; columns - c >= FLOAT_SQUARE && depth - k >= FLOAT_SQUARE; k += FLOAT_SQUARE)
      floats_transpose(from + c * pitch + k, pitch, column + k * width, width);
    for (; k < depth; ++k)
      for (int32_t i = 0; i < FLOAT_SQUARE; ++i)
        column[k * width + i] = c + i < columns ? from[(c + i) * pitch + k] : 0.0f;
  }
}

#endif

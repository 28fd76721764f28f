/* What the layers with float activations share. Each output pixel's patch is a row. */
#ifndef SW_X86_FLOAT_ROWS_H
#define SW_X86_FLOAT_ROWS_H

#include "floats/finish.h"
#include "parts.h"

#define FLOAT_BLOCK 16
#define FLOAT_BAND_ROWS 120
/* Long rows go in shorter bands, so that scratch fits the stock runner's pool of 1 MiB. */
#define FLOAT_SCRATCH_BYTES 983040
#define LEAST_BAND_ROWS 6
/* With fewer rows than this, threads divide the weights and each prepares every row. */
#define LEAST_DIVIDED_ROWS 32

static inline int32_t row_count(const sw_float_conv_params *p) {
  return sw_elements(&p->out) / sw_last_size(&p->out);
}

/* An odd number of cache lines, so that a tile's rows fall in different sets. */
static inline int64_t odd_lines(int64_t bytes) { return ((bytes + 63) / 64 | 1) * 64; }

/* The most rows of a band, each of `pitch` bytes, where scratch has `other` bytes too. */
static inline int32_t band_rows(const sw_float_conv_params *p, int64_t pitch, int64_t other) {
  const int32_t fitting = (int32_t)((FLOAT_SCRATCH_BYTES - other) / pitch);
  return sw_min(sw_min(row_count(p), FLOAT_BAND_ROWS), sw_max(fitting, LEAST_BAND_ROWS));
}

static inline sw_grid float_grid(const sw_float_conv_params *p, int32_t panels) {
  const sw_grid grid = {row_count(p), p->groups * panels, row_count(p) < LEAST_DIVIDED_ROWS};
  return grid;
}

/* Some rows of one panel's results, before any activation. */
typedef struct {
  const floats *values;
  /* In vectors. */
  ptrdiff_t pitch;
  /* Their place in the layer's result. */
  int32_t row, rows, channel, channels;
} float_block;

/* It prefetches the next panel's part of each row. */
FLOAT_INLINE void store_rows(const sw_float_conv_params *p, float_block b, int activation) {
  const ptrdiff_t pitch = sw_last_size(&p->out), first = b.row * pitch + b.channel;
  const uintptr_t ahead = 4 * (uintptr_t)b.channels;
  const float *const residual = p->residual.data;
  float *const out = p->out.data;
  FLOATS_FOR_EACH(b.channels, {
    const floats *from = b.values + i / FLOAT_LANES;
    for (ptrdiff_t r = 0, at = first + i; r < b.rows; ++r, at += pitch, from += b.pitch) {
      floats value = activation ? floats_activate(*from, activation) : *from;
      if (residual) {
        value += floats_load_some(residual + at, n, 0);
        __builtin_prefetch((const void *)((uintptr_t)(residual + at) + ahead), 0, 2);
      }
      floats_store_some(out + at, value, n);
      __builtin_prefetch((const void *)((uintptr_t)(out + at) + ahead), 0, 2);
    }
  });
}

/* A pass of its own, since a processor overlaps more turns of a shorter loop. */
static void store_block(const sw_float_conv_params *p, float_block b) {
  if (!p->activation)
    store_rows(p, b, 0);
  else if (p->activation == SW_GELU)
    store_rows(p, b, SW_GELU);
  else
    store_rows(p, b, p->activation);
}

#endif

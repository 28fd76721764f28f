/* What the layers with float activations share. Each output pixel's patch is a row. */
#ifndef SW_X86_FLOAT_ROWS_H
#define SW_X86_FLOAT_ROWS_H

#include "floats/finish.h"
#include "parts.h"

#define FLOAT_BLOCK 16
#define FLOAT_BAND_ROWS 120
/* With fewer rows than this, threads divide the weights and each prepares every row. */
#define LEAST_DIVIDED_ROWS 32

static inline int32_t row_count(const sw_float_conv_params *p) {
  return sw_elements(&p->out) / sw_last_size(&p->out);
}

/* An odd number of cache lines, so that a tile's rows fall in different sets. */
static inline int64_t odd_lines(int64_t bytes) { return ((bytes + 63) / 64 | 1) * 64; }

static inline sw_grid float_grid(const sw_float_conv_params *p, int32_t panels) {
  const sw_grid grid = {row_count(p), p->groups * panels, row_count(p) < LEAST_DIVIDED_ROWS};
  return grid;
}

/* A panel's results for some rows. */
typedef struct {
  float *out;
  const float *residual;
  ptrdiff_t pitch;
  int32_t channels, activation;
} float_results;

static inline float_results results_at(const sw_float_conv_params *p, int32_t row, int32_t channel,
                                       int32_t channels) {
  const int32_t pitch = sw_last_size(&p->out), at = row * pitch + channel;
  const float_results results = {(float *)p->out.data + at,
                                 p->residual.data ? (const float *)p->residual.data + at : NULL,
                                 pitch, channels, p->activation};
  return results;
}

/* Stores `n` channels, `at` floats from the first result. It prefetches those `ahead` of them. */
FLOAT_INLINE void store_result(const float_results *to, ptrdiff_t at, floats value, int32_t n,
                               int activation, ptrdiff_t ahead) {
  if (activation)
    value = floats_activate(value, activation);
  if (to->residual) {
    value += floats_load_some(to->residual + at, n, 0);
    __builtin_prefetch((const void *)((uintptr_t)(to->residual + at) + 4 * ahead), 0, 2);
  }
  floats_store_some(to->out + at, value, n);
  __builtin_prefetch((const void *)((uintptr_t)(to->out + at) + 4 * ahead), 0, 2);
}

/* Calls `store(activation)`, with a constant for the usual ones. */
#define WITH_ACTIVATION(to, store)                                                                 \
  ((to).activation == 0         ? store(0)                                                         \
   : (to).activation == SW_GELU ? store(SW_GELU)                                                   \
                                : store((to).activation))

#endif

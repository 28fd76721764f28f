/* What the pools and sums share. They take a part of a pixel at a time: the widest of 8, 16 or more
 * bytes that the pixel fills. The last part overlaps the one before, in place of a tail. */
#ifndef SW_X86_WINDOWS_H
#define SW_X86_WINDOWS_H

#include "results.h"
#include "sw_pool.h"

#define LEAST_PART 8

/* Calls `function(..., part, bytes)` with constants, for pixels of `pixel_bytes`. */
#define SW_BY_PART(pixel_bytes, bytes, function, ...)                                              \
  ((bytes) == 1 ? SW_BY_PART_(pixel_bytes, 1, function, __VA_ARGS__)                               \
                : SW_BY_PART_(pixel_bytes, 2, function, __VA_ARGS__))
#define SW_BY_PART_(pixel_bytes, bytes, function, ...)                                             \
  ((pixel_bytes) >= VECTOR_BYTES              ? function(__VA_ARGS__, VECTOR_BYTES, bytes)         \
   : VECTOR_BYTES > 32 && (pixel_bytes) >= 32 ? function(__VA_ARGS__, 32, bytes)                   \
   : (pixel_bytes) >= 16                      ? function(__VA_ARGS__, 16, bytes)                   \
                                              : function(__VA_ARGS__, LEAST_PART, bytes))

SW_INLINE void sw_store_first(char *to, sw_vector values, int part) {
  memcpy(to, &values, (size_t)part);
}

/* A tap takes a cycle or two, and each result as long as `finish` more taps. */
static inline sw_plan sw_plan_windows(const sw_pool *pool, int32_t finish) {
  const int32_t channels = sw_last_size(pool->x), bytes = channels * pool->x->element_bytes;
  if (bytes < LEAST_PART)
    return sw_decline();
  sw_plan plan = sw_pool_plan(pool, channels);
  plan.cost = (plan.cost + (int64_t)finish * plan.items) * sw_ceil_div(bytes, VECTOR_BYTES) * 3 / 2;
  return plan;
}

#endif

/* The primitives that this folder's kernels are written over, in plain C with one lane.
 *
 * An instruction set supplies the same in a header of its own. C's + - * / must apply to its
 * `floats`, as they do to GCC's and Clang's vector types. No address need be aligned. */
#ifndef SW_FLOATS_PORTABLE_H
#define SW_FLOATS_PORTABLE_H

#include <float.h>

#include "sw_scalar.h"

/* A divisor of 16. */
#define FLOAT_LANES 1
/* The vectors in each of a product's 6 rows of sums, at most 4. */
#define FLOAT_VECTORS 4
/* The side of the square that `floats_transpose` takes. */
#define FLOAT_SQUARE 1
/* Before a function whose constant arguments choose among its loops. */
#define FLOAT_INLINE static inline
/* Before a loop over a tile's rows or vectors. */
#define FLOAT_UNROLLED

typedef float floats;

FLOAT_INLINE floats floats_splat(float value) { return value; }
FLOAT_INLINE floats floats_load(const float *from) { return *from; }
FLOAT_INLINE void floats_store(float *to, floats v) { *to = v; }

/* The first `count` lanes, which are fewer than all. A load fills the others. */
FLOAT_INLINE floats floats_load_few(const float *from, int32_t count, float fill) {
  return (void)from, (void)count, fill;
}
FLOAT_INLINE void floats_store_few(float *to, floats v, int32_t count) {
  (void)to, (void)v, (void)count;
}

/* 0 for each byte that is true, and minus infinity for each that is false. */
FLOAT_INLINE floats floats_load_mask(const char *bytes) { return *bytes ? 0.0f : -FLT_MAX * 2; }

/* a * b + c, rounded once or twice. */
FLOAT_INLINE floats floats_fma(floats a, floats b, floats c) { return a * b + c; }

/* Each keeps a NaN in `b`. */
FLOAT_INLINE floats floats_max(floats a, floats b) { return a > b ? a : b; }
FLOAT_INLINE floats floats_min(floats a, floats b) { return a < b ? a : b; }

/* Shifts each lane's lowest bits into its exponent. */
FLOAT_INLINE floats floats_to_exponent(floats v) {
  uint32_t bits;
  memcpy(&bits, &v, sizeof bits);
  bits <<= 23;
  memcpy(&v, &bits, sizeof bits);
  return v;
}

/* Over the lanes. */
FLOAT_INLINE float floats_total(floats v) { return v; }
FLOAT_INLINE float floats_largest(floats v) { return v; }

FLOAT_INLINE float float_root(float value) { return sw_sqrt(value); }

/* The pitches are in floats. */
FLOAT_INLINE void floats_transpose(const float *from, ptrdiff_t from_pitch, float *to,
                                   ptrdiff_t to_pitch) {
  (void)from_pitch, (void)to_pitch;
  *to = *from;
}

#endif

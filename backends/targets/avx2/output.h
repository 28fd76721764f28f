/* The output stage of the integer layers.
 *
 * A tile's sums fill the registers, so a stage fused to it would spill its constants. Tiles store
 * their sums instead, and this finishes a few dozen pixels at a time from the first-level cache. */
#ifndef SW_X86_OUTPUT_H
#define SW_X86_OUTPUT_H

#include "filters.h"

/* The stage takes four vectors at a time, so a buffer of sums needs this many more. */
#define OUTPUT_SLACK 3

/* Of a layer's results. */
typedef struct {
  int32_t zero_point, low, high, element_bytes;
} sw_range;
#define SW_RANGE_OF(p) {(p)->out_zero_point, (p)->low, (p)->high, (p)->out.element_bytes}

/* For the channels of one panel. */
typedef struct {
  /* A pixel's sums take 1, 2 or 4. */
  int32_t vectors, channels;
  /* The results are int8, and every shift is at least 2. */
  int32_t is_quick;
  struct {
    sw_vector multiplier, shift;
  } factors[4];
  /* For int8 results: where each four bytes lie after packing. */
  sw_vector order;
} sw_output;

static inline void sw_pack_output(const sw_filters *f, sw_output *o) {
  const sw_conv_params *p = f->p;
  o->channels = f->count, o->vectors = f->count > 2 * LANES ? 4 : sw_ceil_div(f->count, LANES);
  o->is_quick = !sw_is_wide(&p->out), o->order = sw_packed_order();
  for (int v = 0; v < 4; ++v) {
    int32_t multipliers[LANES], shifts[LANES];
    for (int32_t i = 0; i < LANES; ++i) {
      const int32_t c = f->first + sw_min(v % o->vectors * LANES + i, f->count - 1);
      multipliers[i] = ((const int32_t *)p->multiplier.data)[c];
      shifts[i] = ((const int8_t *)p->shift.data)[c];
      /* A tile has dropped the other bits. */
      if (sw_is_wide(&p->weight))
        shifts[i] = sw_min(shifts[i], SW_SPARE_BITS);
      o->is_quick &= shifts[i] >= 2;
    }
    o->factors[v].multiplier = sw_load(multipliers), o->factors[v].shift = sw_load(shifts);
  }
}

/* Four vectors of sums as bytes. Where every shift is at least 2, the rounding falls within each
 * product's upper half, and can wait until the values are int16. */
SW_INLINE sw_vector narrow_quickly(const sw_vector *sums, const sw_factors *f,
                                   const sw_bounds *bounds, sw_vector order, int vectors,
                                   int clamps) {
  sw_vector doubled[4], halves[2];
  UNROLLED for (int k = 0; k < 4; ++k) {
    const sw_factors *own = &f[k % vectors];
    const sw_vector even = VEC(mul_epi32)(sums[k], own->even);
    const sw_vector odd = VEC(mul_epi32)(sw_odd_lanes(sums + k), own->odd);
    doubled[k] = VEC(srav_epi32)(sw_upper_halves(even, odd), own->right);
  }
  UNROLLED for (int k = 0; k < 2; ++k) halves[k] = VEC(srai_epi16)(
      VEC(adds_epi16)(VEC(packs_epi32)(doubled[2 * k], doubled[2 * k + 1]), bounds->zero_point), 1);
  const sw_vector bytes = VEC(packs_epi16)(halves[0], halves[1]);
  return sw_permute(sw_mend_order(clamps ? sw_clamp_bytes(bytes, bounds) : bytes), order);
}

/* Stores whole sets of four vectors, if the channels fill theirs. The rest it leaves packed at the
 * start of `sums`. Returns the pixels that it stored. */
SW_INLINE int32_t finish_quickly(const sw_range *r, const sw_output *o, sw_vector *sums,
                                 const int32_t *places, int32_t count, char *out, int vectors) {
  const sw_vector order = o->order;
  /* Twice the zero point, and the half that rounds. */
  const sw_bounds bounds = sw_bounds_of(2 * r->zero_point + 1, r->low, r->high);
  const int pixels = 4 / vectors;
  const ptrdiff_t whole = o->channels == vectors * LANES ? count - count % pixels : 0;
  sw_factors f[4];
  UNROLLED for (int v = 0; v < vectors; ++v) f[v] =
      sw_factors_of(o->factors[v].multiplier, VEC(sub_epi32)(o->factors[v].shift, sw_splat(1)));
  const sw_vector *next = sums;
  ptrdiff_t i = 0;
#define STORE_WHOLE(clamps)                                                                        \
  for (; i < whole; i += pixels, next += 4) {                                                      \
    const sw_vector bytes = narrow_quickly(next, f, &bounds, order, vectors, clamps);              \
    UNROLLED for (int k = 0; k < pixels; ++k)                                                      \
        sw_store_part(out + places[i + k], bytes, k, pixels);                                      \
  }
  /* Packing clamps to int8, and a ReLU's floor is mostly that too. */
  if (r->low == INT8_MIN && r->high == INT8_MAX)
    STORE_WHOLE(0)
  else
    STORE_WHOLE(1)
  for (; i < count; i += pixels, next += 4)
    *sums++ = narrow_quickly(next, f, &bounds, order, vectors, 1);
  return (int32_t)whole;
}

/* Takes any shift and either type, and leaves all results packed at the start of `sums`. */
static void finish_in_place(const sw_range *r, const sw_output *o, sw_vector *sums, int32_t count) {
  const sw_bounds bounds = sw_bounds_of(r->zero_point, r->low, r->high);
  const int32_t total = count * o->vectors, low = r->low, high = r->high,
                is_wide = r->element_bytes == 2;
  sw_factors f[4];
  UNROLLED for (int v = 0; v < 4; ++v) f[v] =
      sw_factors_of(o->factors[v].multiplier, o->factors[v].shift);
  for (int32_t i = 0; i < total; i += 4) {
    sw_vector steps[4];
    UNROLLED for (int v = 0; v < 4; ++v) steps[v] = sw_rescale_lanes(sums[i + v], &f[v]);
    if (is_wide) {
      sums[i / 2] = sw_narrow_2(steps[0], steps[1], low, high);
      sums[i / 2 + 1] = sw_narrow_2(steps[2], steps[3], low, high);
    } else {
      sums[i / 4] = sw_permute(
          sw_mend_order(sw_pack_4(steps[0], steps[1], steps[2], steps[3], &bounds)), o->order);
    }
  }
}

/* Copies each pixel's `bytes`, which are from `piece` to twice as many, in pieces that may overlap.
 */
SW_INLINE void scatter(const char *packed, ptrdiff_t pitch, const int32_t *places, int32_t count,
                       char *out, ptrdiff_t bytes, ptrdiff_t piece) {
  for (; count; --count, packed += pitch) {
    char *const to = out + *places++;
    memcpy(to, packed, (size_t)piece);
    if (bytes > piece)
      memcpy(to + bytes - piece, packed + bytes - piece, (size_t)piece);
  }
}

/* Stores `count` pixels at `out` plus their `places`, in order. Their sums include the bias, and
 * are overwritten. */
static __attribute__((noinline, unused)) void sw_finish(const sw_range *r, const sw_output *o,
                                                        sw_vector *sums, const int32_t *places,
                                                        int32_t count, char *out) {
  int32_t i = 0;
  if (!o->is_quick)
    finish_in_place(r, o, sums, count);
  else if (o->vectors == 1)
    i = finish_quickly(r, o, sums, places, count, out, 1);
  else if (o->vectors == 2)
    i = finish_quickly(r, o, sums, places, count, out, 2);
  else
    i = finish_quickly(r, o, sums, places, count, out, 4);
  const int32_t bytes = o->channels * r->element_bytes,
                pitch = o->vectors * LANES * r->element_bytes;
#define SCATTER(piece) scatter((const char *)sums, pitch, places + i, count - i, out, bytes, piece)
  bytes >= 64   ? SCATTER(64)
  : bytes >= 32 ? SCATTER(32)
  : bytes >= 16 ? SCATTER(16)
  : bytes >= 8  ? SCATTER(8)
  : bytes >= 4  ? SCATTER(4)
  : bytes >= 2  ? SCATTER(2)
                : SCATTER(1);
}

#endif

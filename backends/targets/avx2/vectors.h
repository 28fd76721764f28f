/* Rescaling and narrowing, at the width of the set whose header came first, or else at AVX2's. */
#ifndef SW_X86_VECTORS_H
#define SW_X86_VECTORS_H

#ifndef LANES
#include "ymm.h"
#endif

#define VECTOR_BYTES (4 * LANES)

/* For comparisons, whose intrinsics differ between the widths. */
typedef int32_t sw_lanes32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t sw_lanes8 __attribute__((vector_size(VECTOR_BYTES)));

SW_INLINE sw_vector sw_splat(int32_t value) { return VEC(set1_epi32)(value); }

/* The four bytes at `data`, in every lane. */
SW_INLINE sw_vector sw_broadcast(const void *data) {
  int32_t value;
  memcpy(&value, data, sizeof value);
  return sw_splat(value);
}

/* Copies exactly `bytes`, each XORed with `flip`, in pieces that may overlap. The library's copy
 * costs a call for a short row, and for a long one uses `rep movsb`, which some alignments slow. */
SW_INLINE void sw_copy(char *to, const char *from, ptrdiff_t bytes, uint8_t flip) {
#define SW_COPY_PIECES(type)                                                                       \
  if (bytes >= (ptrdiff_t)sizeof(type)) {                                                          \
    const ptrdiff_t last = bytes - (ptrdiff_t)sizeof(type);                                        \
    type piece, flips;                                                                             \
    memset(&flips, flip, sizeof flips);                                                            \
    for (ptrdiff_t i = 0; i < last; i += (ptrdiff_t)sizeof piece) {                                \
      memcpy(&piece, from + i, sizeof piece), piece ^= flips,                                      \
          memcpy(to + i, &piece, sizeof piece);                                                    \
      __asm__("" : "+r"(i));                                                                       \
    }                                                                                              \
    memcpy(&piece, from + last, sizeof piece), piece ^= flips,                                     \
        memcpy(to + last, &piece, sizeof piece);                                                   \
    return;                                                                                        \
  }
  SW_COPY_PIECES(sw_vector)
  SW_COPY_PIECES(__m128i)
  SW_COPY_PIECES(uint64_t)
  SW_COPY_PIECES(uint32_t)
  SW_COPY_PIECES(uint8_t)
}

SW_INLINE sw_vector sw_even_lanes(sw_vector value) {
  return value & VEC(srli_epi64)(sw_splat(-1), 32);
}

/* Each lane's factor, ready for `sw_rescale_lanes`. */
typedef struct {
  sw_vector even, odd, round_even, round_odd, right;
  /* For factors of a half and more, which shift left first. */
  sw_vector left;
  int grows;
} sw_factors;

SW_INLINE sw_factors sw_factors_of(sw_vector multiplier, sw_vector shift) {
  const sw_vector one = sw_splat(1), right = VEC(max_epi32)(shift, one);
  const sw_vector half = sw_even_lanes(sw_splat(1 << 30)), less = VEC(sub_epi32)(right, one);
  sw_factors f;
  f.even = multiplier;
  f.odd = VEC(srli_epi64)(multiplier, 32);
  f.round_even = VEC(sllv_epi64)(half, sw_even_lanes(right));
  f.round_odd = VEC(sllv_epi64)(half, VEC(srli_epi64)(right, 32));
  f.right = sw_upper_halves(VEC(slli_epi64)(less, 32), less);
  f.left = VEC(sub_epi32)(right, shift);
  f.grows = sw_any(f.left);
  return f;
}

SW_INLINE sw_factors sw_same_factors(sw_factor factor) {
  return sw_factors_of(sw_splat(factor.multiplier), sw_splat(factor.shift));
}

/* `value` where `a` equals `b`, and elsewhere the end of int32 that has the sign of `sign`. */
SW_INLINE sw_vector sw_saturate_unless_equal(sw_vector value, sw_vector a, sw_vector b,
                                             sw_vector sign) {
  const sw_vector equal = (sw_vector)((sw_lanes32)a == (sw_lanes32)b);
  return (value & equal) | ((VEC(srai_epi32)(sign, 31) ^ sw_splat(INT32_MAX)) & ~equal);
}

/* `sw_rescale`. It leaves each four lanes in the order 0, 2, 1, 3, which narrowing mends for less
 * than a second shuffle here would cost. */
SW_INLINE sw_vector sw_rescale_lanes(sw_vector sums, const sw_factors *f) {
  if (f->grows) {
    const sw_vector shifted = VEC(sllv_epi32)(sums, f->left);
    sums = sw_saturate_unless_equal(shifted, VEC(srav_epi32)(shifted, f->left), sums, sums);
  }
  const sw_vector even = VEC(add_epi64)(VEC(mul_epi32)(sums, f->even), f->round_even);
  const sw_vector odd =
      VEC(add_epi64)(VEC(mul_epi32)(VEC(srli_epi64)(sums, 32), f->odd), f->round_odd);
  return VEC(srav_epi32)(sw_upper_halves(even, odd), f->right);
}

typedef struct {
  sw_vector zero_point, low, high;
} sw_bounds;

SW_INLINE sw_bounds sw_bounds_of(int32_t zero_point, int32_t low, int32_t high) {
  const sw_bounds bounds = {VEC(set1_epi16)((int16_t)zero_point), VEC(set1_epi8)((int8_t)low),
                            VEC(set1_epi8)((int8_t)high)};
  return bounds;
}

SW_INLINE sw_vector sw_clamp_bytes(sw_vector bytes, const sw_bounds *bounds) {
  return VEC(min_epi8)(VEC(max_epi8)(bytes, bounds->low), bounds->high);
}

/* `vpshufb`, by the same 16 indices in each 128 bits. */
SW_INLINE sw_vector sw_shuffle_bytes(sw_vector bytes, uint64_t first, uint64_t second) {
  uint64_t indices[LANES / 2];
  UNROLLED for (int i = 0; i < LANES / 2; ++i) indices[i] = i % 2 ? second : first;
  return VEC(shuffle_epi8)(bytes, sw_load(indices));
}

/* For bytes that come from `sw_rescale_lanes`. */
SW_INLINE sw_vector sw_mend_order(sw_vector bytes) {
  return sw_shuffle_bytes(bytes, 0x0705060403010200, 0x0F0D0E0C0B090A08);
}

/* `sw_saturate` of four vectors, as bytes in `sw_packed_order`. */
SW_INLINE sw_vector sw_pack_4(sw_vector a, sw_vector b, sw_vector c, sw_vector d,
                              const sw_bounds *bounds) {
  const sw_vector ab = VEC(adds_epi16)(VEC(packs_epi32)(a, b), bounds->zero_point);
  const sw_vector cd = VEC(adds_epi16)(VEC(packs_epi32)(c, d), bounds->zero_point);
  return sw_clamp_bytes(VEC(packs_epi16)(ab, cd), bounds);
}

/* The same, in order. */
SW_INLINE sw_vector sw_narrow_4(sw_vector a, sw_vector b, sw_vector c, sw_vector d,
                                const sw_bounds *bounds) {
  return sw_permute(sw_pack_4(a, b, c, d, bounds), sw_packed_order());
}

/* Two results of `sw_rescale_lanes` as int16, clamped. */
SW_INLINE sw_vector sw_narrow_2(sw_vector a, sw_vector b, int32_t low, int32_t high) {
  const sw_vector values =
      sw_join_2(sw_shuffle_bytes(VEC(packs_epi32)(a, b), 0x0706030205040100, 0x0F0E0B0A0D0C0908));
  return VEC(min_epi16)(VEC(max_epi16)(values, VEC(set1_epi16)((int16_t)low)),
                        VEC(set1_epi16)((int16_t)high));
}

#endif

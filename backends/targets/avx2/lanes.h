/* The primitives of sw_lanes.h, in AVX2. */
#ifndef SW_AVX2_LANES_H
#define SW_AVX2_LANES_H

#define SW_LANES 8
#define SW_LANES_UNROLL 1
#define SW_LANES_GATHER 0

#include "pieces.h"
#include "sw_lanes.h"

typedef __m256i lanes;

#define LANES_MAP(name, parameters, value)                                                         \
  LANES_INLINE lanes lanes_##name parameters { return value; }

/* clang-format off */
LANES_MAP(splat, (int32_t k), _mm256_set1_epi32(k))
LANES_MAP(add, (lanes a, lanes b), _mm256_add_epi32(a, b))
LANES_MAP(sub, (lanes a, lanes b), _mm256_sub_epi32(a, b))
LANES_MAP(mul, (lanes a, lanes b), _mm256_mullo_epi32(a, b))
LANES_MAP(and, (lanes a, lanes b), _mm256_and_si256(a, b))
LANES_MAP(xor, (lanes a, lanes b), _mm256_xor_si256(a, b))
LANES_MAP(min, (lanes a, lanes b), _mm256_min_epi32(a, b))
LANES_MAP(max, (lanes a, lanes b), _mm256_max_epi32(a, b))
LANES_MAP(shift_left, (lanes a, lanes b), _mm256_sllv_epi32(a, b))
LANES_MAP(shift_right, (lanes a, lanes b), _mm256_srav_epi32(a, b))
LANES_MAP(add_n, (lanes v, int32_t k), lanes_add(v, lanes_splat(k)))
LANES_MAP(shift_left_n, (lanes v, int32_t k), _mm256_slli_epi32(v, k))
LANES_MAP(shift_right_n, (lanes v, int32_t k), _mm256_srai_epi32(v, k))
LANES_MAP(mul_add, (lanes a, lanes b, int32_t k), lanes_add_n(lanes_mul(a, b), k))
LANES_MAP(add_product, (lanes sum, lanes v, int32_t k), lanes_add(sum, lanes_mul(v, lanes_splat(k))))
LANES_MAP(odd, (lanes v), _mm256_srli_epi64(v, 32))
LANES_MAP(high, (lanes a, lanes b),
          _mm256_blend_epi32(lanes_odd(_mm256_mul_epi32(a, b)), _mm256_mul_epi32(lanes_odd(a), lanes_odd(b)), 0xAA))
LANES_MAP(round_shift, (lanes v, int32_t bits, int32_t k),
          lanes_add_n(lanes_sub(lanes_shift_right_n(v, bits - 1), lanes_shift_right_n(v, bits)), k))
LANES_MAP(if_negative, (lanes v, lanes a, lanes b),
          _mm256_castps_si256(_mm256_blendv_ps(_mm256_castsi256_ps(b), _mm256_castsi256_ps(a), _mm256_castsi256_ps(v))))
LANES_MAP(first, (lanes v, int32_t n, int32_t k),
          LANES_ALL(n) ? v : lanes_if_negative(lanes_add_n(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), -n), v, lanes_splat(k)))
LANES_MAP(limit, (lanes sign), lanes_xor(lanes_shift_right_n(sign, 31), lanes_splat(INT32_MAX)))
LANES_MAP(gather, (const int32_t *words, lanes index), _mm256_i32gather_epi32(words, index, 4))
/* clang-format on */

LANES_INLINE lanes lanes_add_saturating(lanes a, lanes b) {
  const lanes sum = lanes_add(a, b);
  return lanes_if_negative(lanes_and(lanes_xor(a, sum), lanes_xor(b, sum)), lanes_limit(a), sum);
}

/* From a float's exponent. Clearing the bit after each 1 keeps that float from rounding up. */
LANES_INLINE lanes lanes_leading_zeros(lanes v) {
  const __m256 near = _mm256_cvtepi32_ps(_mm256_andnot_si256(_mm256_srli_epi32(v, 1), v));
  const lanes exponent = _mm256_srli_epi32(_mm256_castps_si256(near), 23);
  return lanes_min(_mm256_subs_epu16(lanes_splat(158), exponent), lanes_splat(32));
}

LANES_INLINE lanes lanes_load_strided(const void *from, int32_t bytes, int32_t stride, int32_t n) {
#define LANE(i) lanes_element(from, bytes, (ptrdiff_t)sw_min(i, n - 1) * stride)
  return _mm256_setr_epi32(LANE(0), LANE(1), LANE(2), LANE(3), LANE(4), LANE(5), LANE(6), LANE(7));
#undef LANE
}

LANES_INLINE lanes lanes_load(const void *from, int32_t bytes, int32_t n) {
  if (n < SW_LANES)
    return lanes_load_strided(from, bytes, 1, n);
  if (bytes == 4)
    return sw_load32(from);
  return bytes == 1 ? sw_widen8(from) : _mm256_cvtepi16_epi32(sw_load16(from));
}

LANES_INLINE void lanes_put_strided(void *to, int32_t bytes, int32_t stride, lanes v, int32_t n) {
  if (n < SW_LANES || stride != 1) {
    int32_t words[SW_LANES];
    sw_store32(words, v);
    LANES_ROLLED for (ptrdiff_t i = 0; i < n; ++i) {
      if (bytes == 4)
        memcpy((char *)to + 4 * i * stride, words + i, 4);
      else
        lanes_set_element(to, bytes, i * stride, words[i]);
    }
    return;
  }
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
  if (bytes == 4)
    sw_store32(to, v);
  else if (bytes == 2)
    sw_store16(to, halves);
  else
    sw_store8(to, _mm_packs_epi16(halves, halves));
}

typedef struct {
  lanes low, high;
} lanes_bounds;

LANES_INLINE lanes_bounds lanes_bounds_of(int32_t low, int32_t high) {
  const lanes_bounds bounds = {lanes_splat(low), lanes_splat(high)};
  return bounds;
}

LANES_INLINE void lanes_store_strided(void *to, int32_t bytes, int32_t stride, lanes v,
                                      lanes_bounds bounds, int32_t n) {
  lanes_put_strided(to, bytes, stride, lanes_min(lanes_max(v, bounds.low), bounds.high), n);
}

#define lanes_put(to, bytes, v, n) lanes_put_strided(to, bytes, 1, v, n)
#define lanes_store(to, bytes, v, bounds, n) lanes_store_strided(to, bytes, 1, v, bounds, n)
#define lanes_finish(to, bytes, count, low, high) ((void)0)

typedef struct {
  lanes multiplier, right;
} lanes_factor;

LANES_INLINE lanes_factor lanes_factor_of(lanes multiplier, lanes shift) {
  const lanes_factor factor = {multiplier, lanes_add_n(shift, -SW_QUICK_SHIFT)};
  return factor;
}

LANES_INLINE lanes lanes_rescale(lanes v, lanes_factor f, int32_t k) {
  const lanes doubled = lanes_shift_right(lanes_high(v, f.multiplier), f.right);
  return lanes_add_n(lanes_shift_right_n(lanes_add_n(doubled, 1), 1), k);
}

/* At a shift of 1, the bit that rounds is the first of the product's lower word. */
LANES_INLINE lanes lanes_rescale_any(lanes v, lanes multiplier, lanes shift) {
  const lanes left = lanes_max(lanes_sub(lanes_splat(1), shift), lanes_splat(0));
  const lanes shifted = lanes_shift_left(v, left);
  const lanes grown = lanes_if_negative(_mm256_cmpeq_epi32(lanes_shift_right(shifted, left), v),
                                        shifted, lanes_limit(v));
  const lanes coarse =
      lanes_add(lanes_high(grown, multiplier), _mm256_srli_epi32(lanes_mul(grown, multiplier), 31));
  const lanes_factor f = lanes_factor_of(multiplier, shift);
  return lanes_if_negative(f.right, coarse, lanes_rescale(v, f, 0));
}

LANES_INLINE lanes lanes_gather_pairs(const int16_t *halves, lanes index, lanes *next) {
  const lanes pairs = _mm256_i32gather_epi32((const void *)halves, index, 2);
  *next = lanes_shift_right_n(pairs, 16);
  return _mm256_madd_epi16(pairs, lanes_splat(1));
}

#define LANES_ACROSS(combine)                                                                      \
  v = combine(v, _mm256_permute2x128_si256(v, v, 1));                                              \
  v = combine(v, _mm256_shuffle_epi32(v, 0x4E));                                                   \
  return _mm_cvtsi128_si32(_mm256_castsi256_si128(combine(v, lanes_odd(v))))
LANES_INLINE int32_t lanes_sum(lanes v) { LANES_ACROSS(lanes_add); }
LANES_INLINE int32_t lanes_greatest(lanes v) { LANES_ACROSS(lanes_max); }

typedef __m256i lanes_squares;

LANES_INLINE lanes_squares lanes_no_squares(void) { return _mm256_setzero_si256(); }
LANES_INLINE lanes_squares lanes_add_squares(lanes_squares squares, lanes v) {
  const lanes even = _mm256_mul_epi32(v, v), odd = _mm256_mul_epi32(lanes_odd(v), lanes_odd(v));
  return _mm256_add_epi64(squares, _mm256_add_epi64(even, odd));
}
LANES_INLINE int64_t lanes_total(lanes_squares squares) {
  int64_t parts[4];
  sw_store32(parts, squares);
  return parts[0] + parts[1] + parts[2] + parts[3];
}

/* For `prelu` with one slope. `table` has a kernel of its own. */
LANES_INLINE void lanes_look_up(int8_t *out, const int8_t *x, const int8_t *entries,
                                int32_t count) {
  for (int32_t i = 0; i < count; ++i)
    out[i] = entries[x[i] - INT8_MIN];
}

/* The first `max` keeps a NaN, and the `min` turns it into 0. */
LANES_INLINE lanes lanes_scale_difference(lanes bits, float peak, float unit) {
  const __m256 difference = _mm256_sub_ps(_mm256_castsi256_ps(bits), _mm256_set1_ps(peak));
  const __m256 steps = _mm256_mul_ps(difference, _mm256_set1_ps(unit));
  return _mm256_cvttps_epi32(
      _mm256_min_ps(_mm256_max_ps(_mm256_set1_ps(-0x1p29f), steps), _mm256_setzero_ps()));
}

#endif

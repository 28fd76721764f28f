/* A lane holds a value of each input, and `vpmaddwd` takes each multiplier in two parts. */
#include "results.h"
#include "sw_binary.h"

typedef struct {
  sw_vector upper, lower, offset, shift;
  sw_bounds bounds;
} constants;

/* Two int16 values, the first in the low half. */
SW_INLINE sw_vector pair(int32_t first, int32_t second) {
  return sw_splat((int32_t)((uint16_t)first | (uint32_t)second << 16));
}

/* int8 values are in the upper bytes of their pair, where they meet the upper parts. */
SW_INLINE sw_vector sum(const constants *k, sw_vector pairs, int bytes) {
  const sw_vector values = bytes == 1 ? VEC(srai_epi16)(pairs, 8) : pairs;
  const sw_vector lower = sw_dot_pairs(k->offset, values, k->lower);
  const sw_vector total =
      sw_dot_pairs(bytes == 1 ? lower : VEC(srai_epi32)(lower, 8), pairs, k->upper);
  return VEC(srav_epi32)(total, k->shift);
}

SW_INLINE sw_vector combine(const constants *k, sw_vector a, sw_vector b, int bytes) {
  sw_vector sums[4];
  UNROLLED for (int i = 0; i < 2; ++i) {
    if (bytes == 1) {
      const sw_vector both = i ? VEC(unpackhi_epi8)(a, b) : VEC(unpacklo_epi8)(a, b);
      sums[2 * i] = sum(k, VEC(unpacklo_epi8)(sw_splat(0), both), 1);
      sums[2 * i + 1] = sum(k, VEC(unpackhi_epi8)(sw_splat(0), both), 1);
    } else {
      sums[i] = sum(k, i ? VEC(unpackhi_epi16)(a, b) : VEC(unpacklo_epi16)(a, b), 2);
    }
  }
  return sw_pack(sums, &k->bounds, bytes);
}

#include "binary.h"

sw_plan SW_PLAN(const sw_add_params *p) {
  if (sw_is_wide(&p->a) && p->shift < SW_LEAST_SPLIT_SHIFT)
    return sw_decline();
  return sw_work(sw_elements(&p->out), (int64_t)sw_elements(&p->out) * 3 / LANES);
}

void SW_KERNEL(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  const constants k = {pair(p->a_multiplier >> 8, p->b_multiplier >> 8),
                       pair(p->a_multiplier & 255, p->b_multiplier & 255),
                       sw_splat(((1 << p->shift) >> 1) - p->a_zero_point * p->a_multiplier -
                                p->b_zero_point * p->b_multiplier),
                       sw_splat(p->shift - 8 * sw_is_wide(&p->a)),
                       sw_bounds_for(p->out_zero_point, p->low, p->high, p->a.element_bytes)};
  (void)scratch;
  sw_binary(&k, &p->a, &p->b, &p->out, begin, end);
}

sw_order SW_ORDER(const sw_add_params *p) { return (sw_order){sw_size_from_end(&p->out, 0), 1}; }

#include "results.h"
#include "sw_binary.h"

typedef struct {
  /* As int16, each plus 128. */
  sw_vector a_zero_point, b_zero_point;
  sw_factors factors;
  sw_bounds bounds;
} constants;

/* Of int16 values, as two vectors of int32. */
SW_INLINE void multiply(sw_vector *products, sw_vector a, sw_vector b) {
  const sw_vector lower = VEC(mullo_epi16)(a, b), upper = VEC(mulhi_epi16)(a, b);
  products[0] = VEC(unpacklo_epi16)(lower, upper);
  products[1] = VEC(unpackhi_epi16)(lower, upper);
}

SW_INLINE sw_vector centred(sw_vector values, int half, sw_vector zero_point) {
  const sw_vector raised = values ^ VEC(set1_epi8)(INT8_MIN);
  return VEC(sub_epi16)(half ? VEC(unpackhi_epi8)(raised, sw_splat(0))
                             : VEC(unpacklo_epi8)(raised, sw_splat(0)),
                        zero_point);
}

SW_INLINE sw_vector combine(const constants *k, sw_vector a, sw_vector b, int bytes) {
  sw_vector products[4];
  if (bytes == 1) {
    multiply(products, centred(a, 0, k->a_zero_point), centred(b, 0, k->b_zero_point));
    multiply(products + 2, centred(a, 1, k->a_zero_point), centred(b, 1, k->b_zero_point));
  } else {
    multiply(products, a, b);
  }
  return sw_rescale_and_pack(products, &k->factors, &k->bounds, bytes);
}

#include "binary.h"

sw_plan SW_PLAN(const sw_mul_params *p) {
  return sw_work(sw_elements(&p->out), (int64_t)sw_elements(&p->out) * 4 / LANES);
}

void SW_KERNEL(const sw_mul_params *p, int32_t begin, int32_t end, void *scratch) {
  const constants k = {VEC(set1_epi16)((int16_t)(p->a_zero_point + 128)),
                       VEC(set1_epi16)((int16_t)(p->b_zero_point + 128)),
                       sw_same_factors((sw_factor){p->multiplier, p->shift}),
                       sw_bounds_for(p->out_zero_point, p->low, p->high, p->a.element_bytes)};
  (void)scratch;
  sw_binary(&k, &p->a, &p->b, &p->out, begin, end);
}

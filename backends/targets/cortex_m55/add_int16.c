/* The int16 add of sw_binary.h. An item is an element. */
#include "sw_binary.h"
#include "vectors.h"

INLINE int32x4_t load(sw_row row, int32_t first, mve_pred16_t lanes) {
  const int16_t *x = (const int16_t *)row.values.data;
  return row.stride ? vldrhq_z_s32(x + first, lanes) : vdupq_n_s32(*x);
}

static void row(const void *context, sw_row a, sw_row b, sw_values result, int32_t count) {
  const sw_add_params *p = context;
  const int32_t a_upper = p->a_multiplier >> 8, a_lower = p->a_multiplier & 255;
  const int32_t b_upper = p->b_multiplier >> 8, b_lower = p->b_multiplier & 255;
  const int32x4_t shift = vdupq_n_s32(8 - p->shift);
  const int32x4_t low = vdupq_n_s32(p->low), high = vdupq_n_s32(p->high);
  for (int32_t i = 0; i < count; i += LANES) {
    const mve_pred16_t lanes = vctp32q(count - i);
    const int32x4_t x = load(a, i, lanes), y = load(b, i, lanes);
    const int32x4_t lower = vshrq_n_s32(vmlaq_n_s32(vmulq_n_s32(x, a_lower), y, b_lower), 8);
    const int32x4_t total = vmlaq_n_s32(vmlaq_n_s32(lower, x, a_upper), y, b_upper);
    vstrhq_p_s32((int16_t *)result.data + i,
                 vminq_s32(vmaxq_s32(vrshlq_s32(total, shift), low), high), lanes);
  }
}

sw_plan sw_add_int16_cortex_m55_plan(const sw_add_params *p) {
  return sw_work(sw_elements(&p->out), 0);
}

void sw_add_int16_cortex_m55(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

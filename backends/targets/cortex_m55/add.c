#include "output.h"
#include "sw_binary.h"

static void row(const void *context, sw_row a, sw_row b, sw_values result, int32_t count) {
  const sw_add_params *p = context;
  const int8_t *left = (const int8_t *)a.values.data, *right = (const int8_t *)b.values.data;
  int8_t *out = (int8_t *)result.data;
  int32_t left_multiplier = p->a_multiplier, right_multiplier = p->b_multiplier;
  int32_t offset = -p->a_zero_point * left_multiplier - p->b_zero_point * right_multiplier;
  /* A broadcast value joins the offset, and the other row is read in its place. */
  if (!a.stride)
    offset += *left * left_multiplier, left_multiplier = 0, left = right;
  else if (!b.stride)
    offset += *right * right_multiplier, right_multiplier = 0, right = left;
  const int32x4_t shift = vdupq_n_s32(-p->shift), scale = vdupq_n_s32(left_multiplier);
  const bounds limits = BOUNDS_OF(p);
  for (; count > 0; count -= LANES, left += LANES, right += LANES, out += LANES) {
    const mve_pred16_t lanes = vctp32q(count);
    int32x4_t total = vmlasq_m_n_s32(vldrbq_z_s32(left, lanes), scale, offset, lanes);
    total = vmlaq_m_n_s32(total, vldrbq_z_s32(right, lanes), right_multiplier, lanes);
    vstrbq_p_s32(out, saturate(vrshlq_s32(total, shift), limits), lanes);
  }
}

/* An item is an element. */
sw_plan sw_add_cortex_m55_plan(const sw_add_params *p) { return sw_work(sw_elements(&p->out), 0); }

void sw_add_cortex_m55(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

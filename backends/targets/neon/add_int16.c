/* The int16 add of sw_binary.h. An item is an element. */
#include "sw_binary.h"
#include "vectors.h"

SW_INLINE int16x4_t load(sw_row row, ptrdiff_t first) {
  const int16_t *x = (const int16_t *)row.values.data;
  return row.stride ? vld1_s16(x + first) : vld1_dup_s16(x);
}

static void row(const void *context, sw_row a, sw_row b, sw_values result, int32_t count) {
  const sw_add_params *p = context;
  const int16_t a_upper = (int16_t)(p->a_multiplier >> 8), a_lower = p->a_multiplier & 255;
  const int16_t b_upper = (int16_t)(p->b_multiplier >> 8), b_lower = p->b_multiplier & 255;
  const int16x4_t low = vdup_n_s16((int16_t)p->low), high = vdup_n_s16((int16_t)p->high);
  const int32x4_t shrink = vdupq_n_s32(8 - p->shift);
  int32_t i = 0;
  for (; count - i >= 4; i += 4) {
    const int16x4_t x = load(a, i), y = load(b, i);
    const int32x4_t total = vsraq_n_s32(vmlal_n_s16(vmull_n_s16(x, a_upper), y, b_upper),
                                        vmlal_n_s16(vmull_n_s16(x, a_lower), y, b_lower), 8);
    vst1_s16((int16_t *)result.data + i,
             vmin_s16(vmax_s16(vqmovn_s32(vrshlq_s32(total, shrink)), low), high));
  }
  sw_add_row(p, a, b, result, i, count);
}

sw_plan sw_add_int16_neon_plan(const sw_add_params *p) {
  return !sw_is_wide(&p->a) || p->shift < SW_LEAST_SPLIT_SHIFT
             ? sw_decline()
             : sw_work(sw_elements(&p->out), sw_elements(&p->out));
}

void sw_add_int16_neon(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, row, p);
}

#include "sw_binary.h"
#include "vectors.h"

typedef struct {
  int8x16_t zero_point;
  int32x4_t multiplier;
} term;

typedef struct {
  term a, b;
  int32x4_t shrink;
  sw_bounds bounds;
} constants;

SW_INLINE void accumulate(int32x4_t sums[4], int8x16_t values, const term *t) {
  const int16x8_t halves[2] = {vsubl_s8(vget_low_s8(values), vget_low_s8(t->zero_point)),
                               vsubl_high_s8(values, t->zero_point)};
  UNROLLED for (int i = 0; i < 2; ++i) {
    sums[2 * i] = vmlaq_s32(sums[2 * i], vmovl_s16(vget_low_s16(halves[i])), t->multiplier);
    sums[2 * i + 1] = vmlaq_s32(sums[2 * i + 1], vmovl_high_s16(halves[i]), t->multiplier);
  }
}

SW_INLINE int8x16_t add16(const constants *c, int8x16_t a, int8x16_t b) {
  int32x4_t sums[4];
  UNROLLED for (int i = 0; i < 4; ++i) { sums[i] = vdupq_n_s32(0); }
  accumulate(sums, a, &c->a);
  accumulate(sums, b, &c->b);
  UNROLLED for (int i = 0; i < 4; ++i) { sums[i] = vrshlq_s32(sums[i], c->shrink); }
  return sw_narrow(sums, &c->bounds);
}

/* The values from `first` of a row of `count`. */
SW_INLINE int8x16_t load(sw_row row, ptrdiff_t first, ptrdiff_t count) {
  const int8_t *x = (const int8_t *)row.values.data;
  return row.stride ? sw_load_before(x + first, x + count) : vld1q_dup_s8(x);
}

static void add_row(const void *context, sw_row a, sw_row b, sw_values result, int32_t count) {
  const constants c = *(const constants *)context;
  int8_t *out = (int8_t *)result.data;
  ptrdiff_t i = 0;
  for (; i + 16 <= count; i += 16)
    vst1q_s8(out + i, add16(&c, load(a, i, i + 16), load(b, i, i + 16)));
  if (i < count)
    sw_store_first(out + i, add16(&c, load(a, i, count), load(b, i, count)), count % 16);
}

sw_plan sw_add_neon_plan(const sw_add_params *p) {
  return sw_is_wide(&p->a) ? sw_decline() : sw_work(sw_elements(&p->out), sw_elements(&p->out));
}

void sw_add_neon(const sw_add_params *p, int32_t begin, int32_t end, void *scratch) {
  const constants c = {{vdupq_n_s8((int8_t)p->a_zero_point), vdupq_n_s32(p->a_multiplier)},
                       {vdupq_n_s8((int8_t)p->b_zero_point), vdupq_n_s32(p->b_multiplier)},
                       vdupq_n_s32(-p->shift),
                       sw_bounds_of(p->out_zero_point, p->low, p->high)};
  (void)scratch;
  sw_broadcast_rows(&p->a, &p->b, &p->out, begin, end, add_row, &c);
}

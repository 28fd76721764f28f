/* int16 activations, on SMLAL. Over int16 weights, each two products are widened to 64 bits. */
#include "sw_conv_int16.h"
#include "vectors.h"

enum { NARROW_FILTERS = 8, NARROW_DEPTH = 8, WIDE_FILTERS = 8, WIDE_DEPTH = 8 };

static void narrow_dots(const int16_t *patch, const int8_t *weights, int32_t chunks,
                        int32_t *sums) {
  int32x4_t totals[NARROW_FILTERS];
  UNROLLED for (int i = 0; i < NARROW_FILTERS; ++i) totals[i] = vdupq_n_s32(0);
  for (; chunks > 0; --chunks, patch += NARROW_DEPTH) {
    const int16x8_t x = vld1q_s16(patch);
    UNROLLED for (int i = 0; i < NARROW_FILTERS; ++i, weights += NARROW_DEPTH) {
      const int16x8_t w = vmovl_s8(vld1_s8(weights));
      totals[i] = vmlal_high_s16(vmlal_s16(totals[i], vget_low_s16(x), vget_low_s16(w)), x, w);
    }
  }
  UNROLLED for (int i = 0; i < NARROW_FILTERS; ++i) sums[i] = vaddvq_s32(totals[i]);
}

static void wide_dots(const int16_t *patch, const int16_t *weights, int32_t chunks, int64_t *sums) {
  int64x2_t totals[WIDE_FILTERS];
  UNROLLED for (int i = 0; i < WIDE_FILTERS; ++i) totals[i] = vdupq_n_s64(0);
  for (; chunks > 0; --chunks, patch += WIDE_DEPTH) {
    const int16x8_t x = vld1q_s16(patch);
    UNROLLED for (int i = 0; i < WIDE_FILTERS; ++i, weights += WIDE_DEPTH) {
      const int16x8_t w = vld1q_s16(weights);
      const int32x4_t pairs = vmlal_high_s16(vmull_s16(vget_low_s16(x), vget_low_s16(w)), x, w);
      totals[i] = vpadalq_s32(totals[i], pairs);
    }
  }
  UNROLLED for (int i = 0; i < WIDE_FILTERS; ++i) sums[i] = vaddvq_s64(totals[i]);
}

SW_INT16_KERNELS(neon)

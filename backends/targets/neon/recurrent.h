/* SDOT and SMLAL, on rows of weights as a file has them: a host prepares nothing. */
#include "dots.h"
#include "lanes.h"

enum {
  GATE_ROWS = 1,
  GATE_DEPTH = 1,
  WIDE_GATE_ROWS = 1,
  WIDE_GATE_DEPTH = 1,
  STATE_IS_PREDICATED = 0
};

LANES_MAP(gated, (lanes gate, lanes v), vqrdmulhq_s32(vshlq_n_s32(gate.at[i], 16), v.at[i]))
#define gated_wide lanes_gated

#include "sw_recurrent.h"

#define FOUR_ROWS(step) step(0) step(1) step(2) step(3)

LANES_INLINE int32x4_t add_products(int32x4_t sum, int16x8_t x, int16x8_t w) {
  return vmlal_high_s16(vmlal_s16(sum, vget_low_s16(x), vget_low_s16(w)), x, w);
}

/* The last vector of a row may overlap the one before, so its first values become zeros. */
LANES_INLINE int16x8_t last_values(const int16_t *state, int32_t hidden) {
  static const int16_t masks[16] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
  return vandq_s16(vld1q_s16(state + hidden - 8), vld1q_s16(masks + (hidden - 1) % 8 + 1));
}

/* Sixteen values of the state, as their upper bytes and their lower ones less 128. */
LANES_INLINE int8x16x2_t split(const int16_t *state) {
  int8x16x2_t bytes = vld2q_s8((const int8_t *)state);
  bytes.val[0] = veorq_s8(bytes.val[0], vdupq_n_s8(INT8_MIN));
  return bytes;
}

/* Of the first four rows of `w`. Its last 16 weights meet `end`. */
LANES_INLINE int32x4_t four_sums(const int8_t *w, ptrdiff_t pitch, const int16_t *state,
                                 ptrdiff_t last, int8x16x2_t end) {
  int32x4_t upper[4], lower[4], weights[4];
#define CLEAR(n) upper[n] = lower[n] = weights[n] = vdupq_n_s32(0);
#define ADD(n)                                                                                     \
  {                                                                                                \
    const int8x16_t row = vld1q_s8(w + n * pitch + i);                                             \
    lower[n] = sw_dot(lower[n], row, x.val[0]), upper[n] = sw_dot(upper[n], row, x.val[1]);        \
    weights[n] = sw_add_fours(weights[n], row);                                                    \
  }
  FOUR_ROWS(CLEAR)
  ptrdiff_t i = last;
  int8x16x2_t x = end;
  FOUR_ROWS(ADD)
  for (i = 0; i < last; i += 16) {
    x = split(state + i);
    FOUR_ROWS(ADD)
  }
#define TOTALS(rows) vpaddq_s32(vpaddq_s32(rows[0], rows[1]), vpaddq_s32(rows[2], rows[3]))
  /* Nothing bounds the weights on a host, so the parts join in 64 bits, and saturate. */
  const int32x4_t uppers = TOTALS(upper), lowers = vmlaq_n_s32(TOTALS(lower), TOTALS(weights), 128);
  return vqmovn_high_s64(
      vqmovn_s64(vmlal_n_s32(vmovl_s32(vget_low_s32(lowers)), vget_low_s32(uppers), 256)),
      vmlal_high_n_s32(vmovl_high_s32(lowers), uppers, 256));
}

/* A row's last vector overlaps the one before, or if the row is short the next rows. There it meets
 * zeros. The last four rows may overlap those before, too. */
static void narrow_sums(const int8_t *weights, const int16_t *state, int32_t hidden, int32_t rows,
                        int32_t *sums) {
  const ptrdiff_t pitch = hidden, last = sw_max(hidden - 16, 0), first = (hidden - 1) / 16 * 16;
  int16_t values[16] = {0};
  LANES_ROLLED for (ptrdiff_t i = first; i < hidden; ++i) { values[i - last] = state[i]; }
  const int8x16x2_t end = split(values);
  /* A vector from any later row would pass the end of the weights. */
  const int32_t safe = rows - 15 / hidden < 4 ? 0 : rows - 15 / hidden;
  for (int32_t next = 0; next < safe; next += 4) {
    const int32_t row = sw_min(next, safe - 4);
    vst1q_s32(sums + row, four_sums(weights + row * pitch, pitch, state, last, end));
  }
  plain_narrow_sums(weights + safe * pitch, state, hidden, rows - safe, sums + safe);
}

LANES_INLINE void wide_sums(const int16_t *weights, const int16_t *state, int32_t hidden,
                            int64_t *sums) {
  if (hidden < 8) {
    plain_wide_sums(weights, state, hidden, sums);
    return;
  }
  const int32x4_t zero = vdupq_n_s32(0);
  int64x2_t total =
      vpaddlq_s32(add_products(zero, last_values(state, hidden), vld1q_s16(weights + hidden - 8)));
  for (int32_t i = 0; i < hidden - 8; i += 8)
    total = vpadalq_s32(total, add_products(zero, vld1q_s16(state + i), vld1q_s16(weights + i)));
  *sums = vaddvq_s64(total);
}

/* Four rows of weights at a time, converted as they are loaded. */
#include "floats.h"

#include "sw_float_recurrent.h"

sw_plan sw_float_recurrent_neon_plan(const sw_float_recurrent_params *p) {
  return sw_layer_plan(sw_layer_shape_of(&p->x, &p->state, &p->weight), 4);
}

/* Eight int8, fp16 or float32 weights. */
SW_FOLDED float32x4x2_t load_weights(const int8_t *from, int bytes) {
  float32x4x2_t w;
  if (bytes == 1) {
    const int16x8_t wide = vmovl_s8(vld1_s8(from));
    w.val[0] = vcvtq_f32_s32(vmovl_s16(vget_low_s16(wide)));
    w.val[1] = vcvtq_f32_s32(vmovl_high_s16(wide));
  } else if (bytes == 2) {
    const float16x8_t halves = vreinterpretq_f16_s8(vld1q_s8(from));
    w.val[0] = vcvt_f32_f16(vget_low_f16(halves)), w.val[1] = vcvt_high_f32_f16(halves);
  } else {
    w.val[0] = vreinterpretq_f32_s8(vld1q_s8(from));
    w.val[1] = vreinterpretq_f32_s8(vld1q_s8(from + 16));
  }
  return w;
}

SW_FOLDED void add_products(floats *sums, const int8_t *weight, ptrdiff_t pitch, floats low,
                            floats high, int bytes) {
  UNROLLED for (int r = 0; r < 4; ++r) {
    const float32x4x2_t w = load_weights(weight + r * pitch, bytes);
    sums[r] = floats_fma(w.val[1], high, floats_fma(w.val[0], low, sums[r]));
  }
}

/* A row's last 8 weights may overlap those before, where they meet zeros. So may the last rows. */
SW_FOLDED void sums_by_fours(const sw_tensor *weights, const float *state, float *results,
                             int bytes) {
  static const int32_t masks[16] = {0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};
  const int32_t rows = weights->shape.at[0], hidden = weights->shape.at[1];
  const ptrdiff_t pitch = (ptrdiff_t)hidden * bytes, last = hidden - 8;
  floats end[2];
  UNROLLED for (int i = 0; i < 2; ++i) {
    end[i] =
        vreinterpretq_f32_s32(vandq_s32(vreinterpretq_s32_f32(floats_load(state + last + 4 * i)),
                                        vld1q_s32(masks + (hidden - 1) % 8 + 1 + 4 * i)));
  }
  for (int32_t next = 0; next < rows; next += 4) {
    const int32_t row = sw_min(next, rows - 4);
    const int8_t *const weight = (const int8_t *)weights->data + row * pitch;
    floats sums[4];
    UNROLLED for (int r = 0; r < 4; ++r) { sums[r] = floats_splat(0.0f); }
    SW_ROLLED for (ptrdiff_t i = 0; i < last; i += 8) {
      add_products(sums, weight + i * bytes, pitch, floats_load(state + i),
                   floats_load(state + i + 4), bytes);
    }
    add_products(sums, weight + last * bytes, pitch, end[0], end[1], bytes);
    floats_store(results + row,
                 vpaddq_f32(vpaddq_f32(sums[0], sums[1]), vpaddq_f32(sums[2], sums[3])));
  }
}

static void state_sums(const sw_tensor *weights, const float *state, float *sums) {
  if (weights->shape.at[1] < 8)
    sw_plain_state_sums(weights, state, sums);
  else if (weights->element_bytes == 1)
    sums_by_fours(weights, state, sums, 1);
  else if (weights->element_bytes == 2)
    sums_by_fours(weights, state, sums, 2);
  else
    sums_by_fours(weights, state, sums, 4);
}

void sw_float_recurrent_neon(const sw_float_recurrent_params *p, int32_t begin, int32_t end,
                             void *scratch) {
  sw_float_recurrent_run(p, begin, end, scratch, state_sums);
}

#include "floats_ymm.h"

#include "sw_float_recurrent.h"

sw_plan sw_float_recurrent_avx2_plan(const sw_float_recurrent_params *p) {
  return sw_layer_plan(sw_layer_shape_of(&p->x, &p->state, &p->weight), 8);
}

static inline float dot(const sw_tensor *weights, int32_t first, const float *values,
                        int32_t count) {
  __m256 sums = _mm256_setzero_ps();
  int32_t i = 0;
  for (; count - i >= 8; i += 8)
    sums = _mm256_fmadd_ps(sw_weights8(weights->data, first + i, weights->element_bytes),
                           _mm256_loadu_ps(values + i), sums);
  float sum = sw_total8(sums);
  for (; i < count; ++i)
    sum += sw_weight(weights, first + i) * values[i];
  return sum;
}

static void state_sums(const sw_tensor *weights, const float *state, float *sums) {
  const int32_t rows = weights->shape.at[0], hidden = weights->shape.at[1];
  for (int32_t row = 0; row < rows; ++row)
    sums[row] = dot(weights, row * hidden, state, hidden);
}

void sw_float_recurrent_avx2(const sw_float_recurrent_params *p, int32_t begin, int32_t end,
                             void *scratch) {
  sw_float_recurrent_run(p, begin, end, scratch, state_sums);
}

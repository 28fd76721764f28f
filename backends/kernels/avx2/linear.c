/* A linear layer runs on the convolution kernel, but for a single row of int8 values, where that
 * kernel's bands and tables would cost as much as the sums. An item is then one block. */
#include "band.h"
#include "conv_output.h"
#include "tiles.h"

/* The widened row is on the stack. */
#define MOST_INPUTS 2048

static int is_one_row(const sw_linear_params *p) {
  const int32_t *packed = p->weight.shape.at, inputs = sw_last_size(&p->x);
  return sw_elements(&p->x) == inputs && inputs <= MOST_INPUTS && !sw_is_wide(&p->x) &&
         packed[4] == 16 && packed[5] == 2 && !p->weight_offset;
}

SW_INLINE void step(__m256i *sums, const int16_t *x, const int8_t *packed) {
  const __m256i weight[2] = {sw_widen16(packed), sw_widen16(packed + 16)};
  sw_accumulate(sums, (const char *)x, weight, 2, 0);
}

static void run_one_row(const sw_conv_params *p, int32_t begin, int32_t end) {
  const int32_t inputs = sw_last_size(&p->x), steps = sw_ceil_div(inputs, 2);
  const int8_t *packed = (const int8_t *)p->weight.data + begin * steps * 32;
  int16_t wide[MOST_INPUTS + 1];
  band_widen(p->x.data, inputs, wide);
  wide[inputs] = 0;
  for (int32_t block = begin; block < end; ++block) {
    sw_output o;
    sw_output_select(&o, p, 16 * block, sw_min(16, p->bias.shape.at[0] - 16 * block));
    __m256i sums[2] = {o.bias[0], o.bias[1]};
    const int16_t *x = wide, *const last = wide + 2 * steps;
    for (; last - x >= 8; x += 8, packed += 128) {
      sw_prefetch(packed), sw_prefetch(packed + 64);
      UNROLLED for (int i = 0; i < 4; ++i) step(sums, x + 2 * i, packed + 32 * i);
    }
    for (; x != last; x += 2, packed += 32)
      step(sums, x, packed);
    __m256i stored[4] = {sums[0], sums[1], sums[0], sums[1]};
    sw_conv_avx2_output(&o, stored, 0, 1);
  }
}

sw_plan sw_linear_avx2_plan(const sw_linear_params *p) {
  if (is_one_row(p))
    return sw_work(p->weight.shape.at[1], sw_elements(&p->weight) / 16);
  const sw_conv_params conv = sw_linear_as_conv(p);
  return sw_conv_avx2_plan(&conv);
}

void sw_linear_avx2(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  if (is_one_row(p))
    run_one_row(&conv, begin, end);
  else
    sw_conv_avx2(&conv, begin, end, scratch);
}

/* A linear layer runs on its set's convolution kernel. */
#include "sw_conv.h"

sw_plan SW_PLAN(const sw_linear_params *p) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  return SW_DOTS_PLAN(&conv);
}

void SW_KERNEL(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  SW_DOTS(&conv, begin, end, scratch);
}

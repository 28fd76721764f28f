/* A linear layer over several rows runs on the convolution kernel. */
#include "sw_conv.h"

sw_plan sw_linear_cortex_m4_plan(const sw_linear_params *p) {
  (void)p;
  return sw_work(1, 0);
}

void sw_linear_cortex_m4(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  sw_conv_cortex_m4(&conv, begin, end, scratch);
}

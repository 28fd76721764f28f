/* A linear layer of several rows runs on the convolution kernel. */
#include "sw_conv.h"

sw_plan sw_linear_hexagon_plan(const sw_linear_params *p) {
  (void)p;
  return sw_work(1, 0);
}

void sw_linear_hexagon(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  sw_conv_hexagon(&conv, begin, end, scratch);
}

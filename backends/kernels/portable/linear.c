/* A linear layer runs on the convolution kernel. */
#include "sw_conv.h"

const char *sw_linear_check(const sw_linear_params *p, sw_ints *shape) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  return sw_conv_check(&conv, shape);
}

sw_plan sw_linear_portable_plan(const sw_linear_params *p) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  return sw_conv_portable_plan(&conv);
}

void sw_linear_portable(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  sw_conv_portable(&conv, begin, end, scratch);
}

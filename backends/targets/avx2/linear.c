/* A linear layer runs on its set's convolution kernel. */
#include "sw_conv.h"

#define JOINED(a, b) a##b
#define PART_OF(kernel, suffix) JOINED(kernel, suffix)

sw_plan SW_PLAN(const sw_linear_params *p) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  return PART_OF(OF_SET(sw_conv), _plan)(&conv);
}

int64_t SW_CACHE(const sw_linear_params *p, void *memory) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  return PART_OF(OF_SET(sw_conv), _cache)(&conv, memory);
}

void SW_KERNEL(const sw_linear_params *p, const void *cached, int32_t begin, int32_t end,
               void *scratch) {
  const sw_conv_params conv = sw_linear_as_conv(p);
  OF_SET(sw_conv)(&conv, cached, begin, end, scratch);
}

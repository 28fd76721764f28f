/* Convolution and linear layers with int16 activations and weights. */
#define SCHEME INT16
#include "../conv.h"

DEFINE_KERNEL(conv, sw_conv_int16_neon_plain)
DEFINE_KERNEL(linear, sw_linear_int16_neon_plain)

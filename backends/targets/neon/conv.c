/* Convolution and linear layers with int8 activations. */
#define SCHEME INT8
#include "needs_dotprod.h"

#include "conv.h"

DEFINE_KERNEL(conv, sw_conv_neon)
DEFINE_KERNEL(linear, sw_linear_neon)

/* Convolution and linear layers with int8 activations. */
#define SCHEME INT8
#include "products.h"

#include "../pairs.h"

#include "../conv.h"

DEFINE_KERNEL(conv, sw_conv_neon_i8mm)
DEFINE_KERNEL(linear, sw_linear_neon_i8mm)

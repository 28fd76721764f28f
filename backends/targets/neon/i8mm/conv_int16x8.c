/* Convolution and linear layers with int16 activations and int8 weights. */
#define SCHEME INT16X8
#include "products.h"

#include "../pairs.h"

#include "../conv.h"

DEFINE_KERNEL(conv, sw_conv_int16x8_neon_i8mm)
DEFINE_KERNEL(linear, sw_linear_int16x8_neon_i8mm)

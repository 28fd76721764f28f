/* Layers with float activations and int8 weights. */
#define IS_QUANTIZED 1
#include "needs_dotprod.h"

#include "float_conv.h"

DEFINE_KERNEL(sw_float_conv_neon)

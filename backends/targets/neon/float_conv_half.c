/* Layers with float activations and fp16 weights. */
#define IS_QUANTIZED 0
#include "float_conv.h"

DEFINE_KERNEL(sw_float_conv_half_neon)

/* A layer with float activations and fp16 weights. */
#define WEIGHT_BYTES 2
#include "float_weights.h"

/* A layer with float activations and float32 weights. */
#define WEIGHT_BYTES 4
#include "float_weights.h"

/* int16 activations: VMLADAVA on int8 weights that widen as they load, and VMLALDAVA on int16. */
#include "sw_conv_int16.h"
#include "vectors.h"

enum { NARROW_FILTERS = 4, NARROW_DEPTH = 8, WIDE_FILTERS = 4, WIDE_DEPTH = 8 };

/* Defines a dot product over sums of `Sum`, with a weights' `load` and an `accumulate`. */
#define DOTS(name, Weight, Sum, load, accumulate)                                                  \
  OUTLINE void name(const int16_t *patch, const Weight *weights, int32_t chunks, Sum *sums) {      \
    Sum a = 0, b = 0, c = 0, d = 0;                                                                \
    for (; chunks > 0; --chunks, patch += 8, weights += 32) {                                      \
      const int16x8_t values = vldrhq_s16(patch);                                                  \
      a = accumulate(a, values, load(weights));                                                    \
      b = accumulate(b, values, load(weights + 8));                                                \
      c = accumulate(c, values, load(weights + 16));                                               \
      d = accumulate(d, values, load(weights + 24));                                               \
    }                                                                                              \
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;                                            \
  }
DOTS(narrow_dots, int8_t, int32_t, vldrbq_s16, vmladavaq_s16)
DOTS(wide_dots, int16_t, int64_t, vldrhq_s16, vmlaldavaq_s16)

SW_INT16_KERNELS(cortex_m55)

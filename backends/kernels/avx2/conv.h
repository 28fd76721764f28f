/* The AVX2 convolutions that take only some layers. Each plan declines the others. */
#ifndef SW_AVX2_CONV_H
#define SW_AVX2_CONV_H

#include "sw_conv.h"

sw_plan sw_conv_avx2_winograd_plan(const sw_conv_params *p, const sw_conv_shape *s);
void sw_conv_avx2_winograd(const sw_conv_params *p, const sw_conv_shape *s, int32_t begin,
                           int32_t end, char *scratch);

sw_plan sw_conv_avx2_depthwise_plan(const sw_conv_params *p, const sw_conv_shape *s);
void sw_conv_avx2_depthwise(const sw_conv_params *p, const sw_conv_shape *s, int32_t begin,
                            int32_t end, char *scratch);

/* What both need: int8 values, blocks of 16 channels, and one group of 3x3 filters with no gaps. */
static inline int sw_conv_is_3x3(const sw_conv_params *p, const sw_conv_shape *s) {
  return p->kernel.count == 2 && s->h.taps == 3 && s->w.taps == 3 && s->h.dilation == 1 &&
         s->w.dilation == 1 && s->groups == 1 && s->block == 16 && s->runs == 3 &&
         !sw_is_wide(&p->x);
}

#endif

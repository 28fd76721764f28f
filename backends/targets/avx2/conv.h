/* Which layers the AVX2 convolutions take. */
#ifndef SW_AVX2_CONV_H
#define SW_AVX2_CONV_H

#include "sw_conv.h"

/* The layout: blocks of one or two vectors of channels, with inputs in pairs for `vpmaddwd`. */
enum { NARROW_BLOCK = 8, WIDE_BLOCK = 16, DEPTH = 2 };
/* For panel.h: the channels of a tile at each width, and the pixels that repay copying its weights.
 */
enum { YMM_PANEL = 16, ZMM_PANEL = 64, LEAST_PANEL_PIXELS = 8 };

/* Whether the weights have the layout that they all read. */
static inline int sw_conv_is_paired(const sw_conv_params *p, const sw_conv_shape *s) {
  const int32_t last = p->kernel.count - 1, run_taps = p->run / s->group_in;
  const int runs_are_adjacent = run_taps == 1 || (run_taps == p->kernel.at[last] &&
                                                  (s->depthwise || p->dilation.at[last] == 1));
  return s->depth == DEPTH && (s->block == NARROW_BLOCK || s->block == WIDE_BLOCK) &&
         runs_are_adjacent && !p->weight_offset;
}

/* int8 values, blocks of 16 channels, and one group of 3x3 filters with no gaps. */
static inline int sw_conv_is_3x3(const sw_conv_params *p, const sw_conv_shape *s) {
  return p->kernel.count == 2 && s->h.taps == 3 && s->w.taps == 3 && s->h.dilation == 1 &&
         s->w.dilation == 1 && s->groups == 1 && s->block == WIDE_BLOCK && s->runs == 3 &&
         !sw_is_wide(&p->x) && sw_conv_is_paired(p, s);
}

#endif

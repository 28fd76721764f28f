/* A layer as ordinary convolutions: one, or for a transposed layer its phases. See sw_phase.h. */
#ifndef SW_X86_PHASES_H
#define SW_X86_PHASES_H

#include "sw_phase.h"

/* With more, a layer multiplies its inserted zeros. */
#define MOST_PHASES 256

typedef struct {
  /* Of this phase. All have the largest one's taps, with zeros for those that they lack. */
  sw_conv_shape s;
  /* The phases down and across, and which of each this is. */
  int32_t down, across, row, column;
  /* The layer's own axes, and this phase's taps among theirs. */
  sw_conv_axis h, w;
  sw_taps h_taps, w_taps;
} sw_phased;

static inline sw_conv_axis phase_along(const sw_conv_axis *axis, int32_t index, sw_taps *taps) {
  sw_phase phase = sw_phase_of(axis, index);
  phase.axis.taps = sw_largest_phase(axis).axis.taps, *taps = phase.taps;
  phase.axis.out = sw_max(phase.axis.out, 0);
  return phase.axis;
}

/* The first phase is the largest. */
static inline void sw_select_phase(const sw_conv_params *p, int32_t index, sw_phased *l) {
  sw_conv_shape *const s = &l->s;
  *s = sw_conv_shape_of(p);
  l->h = s->h, l->w = s->w, l->down = l->across = 1, l->row = l->column = 0;
  if (!sw_is_transposed(s) || (int64_t)s->h.input_dilation * s->w.input_dilation > MOST_PHASES)
    return;
  l->down = s->h.input_dilation, l->across = s->w.input_dilation;
  l->row = index / l->across, l->column = index % l->across;
  s->h = phase_along(&l->h, l->row, &l->h_taps), s->w = phase_along(&l->w, l->column, &l->w_taps);
  s->taps = s->d.taps * s->h.taps * s->w.taps;
}

/* The layer's tap that a phase's is, or -1. */
static inline int32_t sw_layer_tap(const sw_phased *l, int32_t tap) {
  const int32_t w = l->w_taps.first + tap % l->s.w.taps * l->w_taps.step, line = tap / l->s.w.taps;
  const int32_t h = l->h_taps.first + line % l->s.h.taps * l->h_taps.step, d = line / l->s.h.taps;
  return h < l->h.taps && w < l->w.taps ? (d * l->h.taps + h) * l->w.taps + w : -1;
}

#endif

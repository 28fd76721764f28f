/* A convolution or a linear layer with float32 activations. Each output pixel's patch is a row.
 * Against int8 weights, a row is first quantized to 8 bits over its own range. */
#ifndef SW_FLOAT_CONV_H
#define SW_FLOAT_CONV_H

#include "sw_conv.h"
#include "sw_float.h"

enum { SW_RELU = 1, SW_GELU = 2, SW_TANH_GELU = 3, SW_QUICK_GELU = 4, SW_SILU = 5 };

/* The geometry is that of the integer op, whose helpers then serve. */
static inline sw_conv_params sw_float_geometry(const sw_float_conv_params *p) {
  sw_conv_params conv;
  memset(&conv, 0, sizeof conv);
  conv.x = p->x, conv.weight = p->weight, conv.bias = p->bias, conv.out = p->out;
  conv.stride = p->stride, conv.dilation = p->dilation, conv.input_dilation = p->input_dilation;
  conv.before = p->before, conv.after = p->after, conv.kernel = p->kernel, conv.groups = p->groups;
  return conv;
}

/* Here a depthwise layer keeps its groups. */
static inline sw_conv_shape sw_float_shape_of(const sw_conv_params *conv) {
  sw_conv_shape s = sw_conv_shape_of(conv);
  s.depthwise = 0, s.groups = conv->groups, s.group_out = s.out_channels / s.groups;
  return s;
}

static inline int sw_is_pointwise(const sw_conv_axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->input_dilation == 1 && axis->before == 0 &&
         axis->in == axis->out;
}

/* Whether each pixel's patch is that pixel of the input. */
static inline int sw_rows_are_given(const sw_conv_shape *s) {
  return sw_is_pointwise(&s->d) && sw_is_pointwise(&s->h) && sw_is_pointwise(&s->w);
}

typedef struct {
  float scale, reciprocal, low, high;
} sw_row_range;

/* From a row's extremes, with zero between them. `low` and `high` bound its steps from zero. */
static inline sw_row_range sw_row_range_of(float least, float most) {
  const float span = most - least > 1e-30f ? most - least : 1e-30f, reciprocal = 255.0f / span;
  const float low = sw_round(least * reciprocal);
  /* An infinite span gives a NaN scale, whatever steps the row then gets. */
  const sw_row_range range = {span / 255.0f + (span - span), reciprocal, low, low + 255.0f};
  return range;
}

static inline int16_t sw_row_steps(float value, const sw_row_range *range) {
  const float steps = sw_round(value * range->reciprocal);
  return (int16_t)(steps >= range->low  ? (steps < range->high ? steps : range->high)
                   : steps < range->low ? range->low
                                        : 0.0f);
}

#endif

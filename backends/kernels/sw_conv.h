/* A convolution's geometry and packed weights, as every instruction set sees them. */
#ifndef SW_CONV_H
#define SW_CONV_H

#include "sw_math.h"
#include "sw_ops.h"

typedef struct {
  int32_t in, out, taps, stride, dilation, spread, before;
} sw_conv_axis;

/* Every convolution as one over depth, height and width. */
typedef struct {
  sw_conv_axis d, h, w;
  int32_t batch, in_channels, out_channels, taps;
  /* Blocks of a depthwise layer span channels, so it has one group. */
  int32_t depthwise, groups, group_in, group_out;
  /* The packed layout: see ops/_packing.py. */
  int32_t blocks, runs, steps, block, depth;
} sw_conv_shape;

/* The input index that a padded position reads, or -1 where it reads the zero point. */
static inline int32_t sw_conv_source(const sw_conv_axis *axis, int32_t position) {
  position -= axis->before;
  if (position < 0)
    return -1;
  if (axis->spread > 1) {
    if (position % axis->spread)
      return -1;
    position /= axis->spread;
  }
  return position < axis->in ? position : -1;
}

static inline sw_conv_shape sw_conv_shape_of(const sw_conv_params *p) {
  const sw_conv_axis unit = {1, 1, 1, 1, 1, 1, 0};
  const int32_t rank = p->kernel.count, first = p->x.shape.count - 1 - rank;
  const int32_t *packed = p->weight.shape.at;
  sw_conv_axis axes[3] = {unit, unit, unit};
  sw_conv_shape s;
  int pointwise = 1;
  /* A single axis is the height, so that it can be cut into bands. */
  sw_conv_axis *axis = axes + (rank < 3);
  for (int32_t i = 0; i < rank; ++i, ++axis) {
    const sw_conv_axis given = {p->x.shape.at[first + i], p->out.shape.at[first + i],
                                p->kernel.at[i],          p->stride.at[i],
                                p->dilation.at[i],        p->spread.at[i],
                                p->before.at[i]};
    *axis = given;
    pointwise &= given.taps == 1 && given.stride == 1 && given.spread == 1 && given.before == 0 &&
                 given.in == given.out;
  }
  s.batch = sw_product(&p->x.shape, 0, first);
  if (pointwise) {
    /* Pixels do not interact: see them all as one column. */
    axes[0] = axes[1] = axes[2] = unit;
    axes[1].in = axes[1].out = sw_product(&p->x.shape, 0, first + rank);
    s.batch = 1;
  }
  s.d = axes[0], s.h = axes[1], s.w = axes[2];
  s.taps = s.d.taps * s.h.taps * s.w.taps;
  s.in_channels = sw_last_size(&p->x);
  s.out_channels = p->bias.shape.at[0];
  s.depthwise = p->groups > 1 && p->groups == s.in_channels && p->groups == s.out_channels;
  s.groups = s.depthwise ? 1 : p->groups;
  s.group_in = s.in_channels / p->groups;
  s.group_out = s.out_channels / s.groups;
  s.blocks = packed[1], s.runs = packed[2], s.steps = packed[3], s.block = packed[4],
  s.depth = packed[5];
  return s;
}

/* A linear layer is a convolution over no axes. */
static inline sw_conv_params sw_linear_as_conv(const sw_linear_params *p) {
  sw_conv_params conv;
  memset(&conv, 0, sizeof conv);
  conv.x = p->x, conv.weight = p->weight, conv.bias = p->bias, conv.out = p->out;
  conv.multiplier = p->multiplier, conv.shift = p->shift;
  conv.out_zero_point = p->out_zero_point, conv.low = p->low, conv.high = p->high;
  conv.groups = 1;
  conv.run = p->x.shape.count ? sw_last_size(&p->x) : 0;
  return conv;
}

#endif

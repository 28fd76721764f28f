/* Convolution, for every packed layout. */
#include "sw_conv.h"

static const char *check_weights(const sw_conv_params *p) {
  const int32_t *packed = p->weight.shape.at, in_channels = sw_last_size(&p->x);
  SW_REQUIRE(p->bias.shape.count == 1 && sw_all_from(&p->weight.shape, 6, 1),
             "the weight must have 6 axes, and the bias 1");
  const int32_t out_channels = p->bias.shape.at[0];
  SW_REQUIRE(sw_elements(&p->multiplier) == out_channels && sw_elements(&p->shift) == out_channels,
             "there must be one multiplier and one shift for each output channel");
  SW_REQUIRE(p->groups > 0 && in_channels % p->groups == 0 && out_channels % p->groups == 0,
             "groups must divide the channels");
  const int depthwise = p->groups == in_channels && p->groups == out_channels;
  const int32_t groups = depthwise ? 1 : p->groups, group_in = in_channels / p->groups;
  int32_t length = group_in;
  for (int32_t i = 0; i < p->kernel.count && length > 0; ++i)
    length = sw_size((int64_t)length * p->kernel.at[i]);
  SW_REQUIRE(length > 0 && p->run > 0 && p->run % group_in == 0 && packed[0] == groups &&
                 packed[1] == sw_ceil_div(out_channels / groups, packed[4]) &&
                 (int64_t)packed[2] * p->run == length &&
                 packed[3] == sw_ceil_div(p->run, packed[5]),
             "the packed weight does not match the channels and the kernel");
  return NULL;
}

const char *sw_conv_check(const sw_conv_params *p, sw_ints *shape) {
  const int32_t rank = p->kernel.count, first = p->x.shape.count - 1 - rank;
  SW_REQUIRE(rank <= 3 && first >= 0, "the input has too few axes for the kernel");
  SW_REQUIRE(sw_all_from(&p->kernel, rank, 1) && sw_all_from(&p->stride, rank, 1) &&
                 sw_all_from(&p->dilation, rank, 1) && sw_all_from(&p->spread, rank, 1) &&
                 p->before.count == rank && p->after.count == rank,
             "the geometry needs one valid entry for each spatial axis");
  SW_REQUIRE(sw_is_int8(p->x_zero_point), "zero points must be int8");
  SW_PASS_ON(sw_check_output(p->out_zero_point, p->low, p->high));
  SW_PASS_ON(check_weights(p));
  *shape = p->x.shape;
  for (int32_t i = 0; i < rank; ++i) {
    const int64_t spread = (int64_t)(shape->at[first + i] - 1) * p->spread.at[i] + 1;
    const int64_t padded = spread + p->before.at[i] + p->after.at[i];
    const int64_t reach = (int64_t)(p->kernel.at[i] - 1) * p->dilation.at[i] + 1;
    SW_REQUIRE(padded >= reach && sw_size(padded) > 0 && sw_size(spread) > 0,
               "the kernel must fit the padded input");
    shape->at[first + i] = (int32_t)(padded - reach) / p->stride.at[i] + 1;
  }
  shape->at[shape->count - 1] = p->bias.shape.at[0];
  return NULL;
}

/* An item is one output pixel. */
sw_plan sw_conv_portable_plan(const sw_conv_params *p) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  sw_plan plan = sw_work(sw_elements(&p->out) / s.out_channels,
                         (int64_t)sw_elements(&p->out) * s.taps * s.group_in);
  plan.scratch_bytes = (int64_t)s.taps * (s.in_channels / s.groups);
  return plan;
}

/* Copies what one pixel's filters see of one group's channels, tap after tap. */
static void gather(const sw_conv_params *p, const sw_conv_shape *s, int32_t pixel, int32_t group,
                   int8_t *patch) {
  const int32_t channels = s->in_channels / s->groups;
  const int32_t ow = pixel % s->w.out, oh = pixel / s->w.out % s->h.out;
  const int32_t plane = pixel / s->w.out / s->h.out, od = plane % s->d.out, n = plane / s->d.out;
  const int8_t *x = (const int8_t *)p->x.data + group * channels;
  for (int32_t kd = 0; kd < s->d.taps; ++kd) {
    const int32_t d = sw_conv_source(&s->d, od * s->d.stride + kd * s->d.dilation);
    for (int32_t kh = 0; kh < s->h.taps; ++kh) {
      const int32_t h = sw_conv_source(&s->h, oh * s->h.stride + kh * s->h.dilation);
      for (int32_t kw = 0; kw < s->w.taps; ++kw, patch += channels) {
        const int32_t w = sw_conv_source(&s->w, ow * s->w.stride + kw * s->w.dilation);
        if ((d | h | w) < 0)
          memset(patch, p->x_zero_point, (size_t)channels);
        else
          memcpy(patch, x + (((n * s->d.in + d) * s->h.in + h) * s->w.in + w) * s->in_channels,
                 (size_t)channels);
      }
    }
  }
}

/* One filter against a patch whose values are `pitch` apart. */
static int32_t dot(const sw_conv_shape *s, int32_t run, const int8_t *weight, const int8_t *patch,
                   int32_t pitch) {
  int32_t sum = 0;
  if (s->block == 1 && s->depth == 1 && pitch == 1) {
    for (int32_t k = 0; k < s->runs * run; ++k)
      sum += patch[k] * weight[k];
    return sum;
  }
  for (int32_t r = 0; r < s->runs; ++r)
    for (int32_t k = 0; k < run; k += s->depth, weight += s->block * s->depth)
      for (int32_t i = 0; i < sw_min(s->depth, run - k); ++i, patch += pitch)
        sum += *patch * weight[i];
  return sum;
}

void sw_conv_portable(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const int32_t *bias = p->bias.data, *multiplier = p->multiplier.data;
  const int8_t *shift = p->shift.data, *weights = p->weight.data;
  const int32_t block_bytes = s.runs * s.steps * s.block * s.depth;
  int8_t *patch = scratch, *out = (int8_t *)p->out.data + begin * s.out_channels;
  for (int32_t pixel = begin; pixel < end; ++pixel) {
    for (int32_t group = 0, c = 0; group < s.groups; ++group) {
      gather(p, &s, pixel, group, patch);
      for (int32_t i = 0; i < s.group_out; ++i, ++c) {
        const int8_t *weight =
            weights + (group * s.blocks + i / s.block) * block_bytes + i % s.block * s.depth;
        const int32_t sum = s.depthwise ? dot(&s, p->run, weight, patch + c, s.in_channels)
                                        : dot(&s, p->run, weight, patch, 1);
        *out++ = sw_saturate(sw_rescale(bias[c] + sum, multiplier[c], shift[c]), p->out_zero_point,
                             p->low, p->high);
      }
    }
  }
}

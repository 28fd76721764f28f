/* Convolution, for every packed layout. */
#include "sw_conv.h"

static const char *check_weights(const sw_conv_params *p) {
  const int32_t *packed = p->weight.shape.at, in_channels = sw_last_size(&p->x);
  SW_REQUIRE(sw_all_from(&p->weight.shape, 6, 1), "the weight must have 6 axes");
  const int32_t out_channels = p->bias.shape.at[0];
  SW_REQUIRE(sw_elements(&p->multiplier) == out_channels && sw_elements(&p->shift) == out_channels,
             "there must be one multiplier and one shift for each output channel");
  SW_REQUIRE(p->groups > 0 && in_channels % p->groups == 0 && out_channels % p->groups == 0,
             "groups must divide the channels");
  SW_REQUIRE(p->weight_offset == 0 || (p->weight_offset == 128 && !sw_is_wide(&p->weight)),
             "the weight offset must be 0 or 128, and 0 for int16 weights");
  SW_REQUIRE(p->bias.element_bytes == 4 * p->weight.element_bytes,
             "the bias must be int32 for int8 weights, and int64 for int16 weights");
  const int depthwise = p->groups == in_channels && p->groups == out_channels;
  const int32_t groups = depthwise ? 1 : p->groups, group_in = in_channels / p->groups;
  const int32_t length = sw_size_times(group_in, &p->kernel);
  SW_REQUIRE(length > 0 && p->run > 0 && p->run % group_in == 0 && packed[0] == groups &&
                 packed[1] == sw_ceil_div(out_channels / groups, packed[4]) &&
                 (int64_t)packed[2] * p->run == length &&
                 packed[3] == sw_ceil_div(p->run, packed[5]),
             "the packed weight does not match the channels and the kernel");
  return NULL;
}

const char *sw_conv_check(const sw_conv_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_conv_result_shape(p, shape));
  SW_PASS_ON(sw_check_output(&p->x, p->x_zero_point, &p->out, p->out_zero_point, p->low, p->high));
  SW_PASS_ON(check_weights(p));
  return sw_check_shifts(p->shift.data, sw_elements(&p->shift));
}

/* An item is one output pixel. */
sw_plan sw_conv_portable_plan(const sw_conv_params *p) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  sw_plan plan = sw_work(sw_elements(&p->out) / s.out_channels,
                         (int64_t)sw_elements(&p->out) * s.taps * s.group_in);
  plan.scratch_bytes = (int64_t)s.taps * (s.in_channels / s.groups) * p->x.element_bytes;
  return plan;
}

/* One filter against a patch whose values are `pitch` apart. */
static inline int32_t dot(const sw_conv_shape *s, const sw_conv_params *p, const int8_t *weight,
                          sw_values patch, int32_t pitch) {
  const int32_t run = p->run, flip = -p->weight_offset;
  int32_t sum = 0;
  if (s->block == 1 && s->depth == 1 && pitch == 1 && !flip) {
    for (int32_t k = 0; k < s->runs * run; ++k)
      sum += sw_get(patch, k) * weight[k];
    return sum;
  }
  for (int32_t r = 0, at = 0; r < s->runs; ++r)
    for (int32_t k = 0; k < run; k += s->depth, weight += s->block * s->depth)
      for (int32_t i = 0; i < sw_min(s->depth, run - k); ++i, at += pitch)
        sum += sw_get(patch, at) * (weight[i] ^ flip);
  return sum;
}

static int64_t dot_wide(const sw_conv_shape *s, int32_t run, const int16_t *weight, sw_values patch,
                        int32_t pitch) {
  int64_t sum = 0;
  for (int32_t r = 0, at = 0; r < s->runs; ++r)
    for (int32_t k = 0; k < run; k += s->depth, weight += s->block * s->depth)
      for (int32_t i = 0; i < sw_min(s->depth, run - k); ++i, at += pitch)
        sum += sw_get(patch, at) * weight[i];
  return sum;
}

void sw_conv_portable(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const int32_t *bias = p->bias.data, *multiplier = p->multiplier.data;
  const int8_t *shift = p->shift.data, *weights = p->weight.data;
  const int32_t block_size = s.runs * s.chunks * s.block * s.depth, bytes = p->x.element_bytes;
  for (int32_t pixel = begin; pixel < end; ++pixel) {
    const sw_values out = sw_values_at(&p->out, pixel * s.out_channels);
    for (int32_t group = 0, c = 0; group < s.groups; ++group) {
      sw_conv_gather(p, &s, pixel, group, scratch);
      for (int32_t i = 0; i < s.group_out; ++i, ++c) {
        const int32_t at = (group * s.blocks + i / s.block) * block_size + i % s.block * s.depth;
        const sw_values patch = {(char *)scratch + (s.depthwise ? c * bytes : 0), bytes};
        const int32_t pitch = s.depthwise ? s.in_channels : 1;
        const int32_t steps =
            sw_is_wide(&p->weight)
                ? sw_rescale_wide(
                      ((const int64_t *)p->bias.data)[c] +
                          dot_wide(&s, p->run, (const int16_t *)p->weight.data + at, patch, pitch),
                      multiplier[c], shift[c])
                : sw_rescale(bias[c] + dot(&s, p, weights + at, patch, pitch), multiplier[c],
                             shift[c]);
        sw_put(out, c, sw_saturate(steps, p->out_zero_point, p->low, p->high));
      }
    }
  }
}

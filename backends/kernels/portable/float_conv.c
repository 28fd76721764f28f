/* An item is one output pixel. */
#include "floats/portable.h"

#include "floats/finish.h"

const char *sw_float_conv_check(const sw_float_conv_params *p, sw_ints *shape) {
  const sw_conv_params conv = sw_float_geometry(p);
  const int32_t *packed = p->weight.shape.at;
  SW_PASS_ON(sw_conv_result_shape(&conv, shape));
  const int32_t out_channels = sw_elements(&p->bias);
  SW_REQUIRE(p->groups > 0 && sw_last_size(&p->x) % p->groups == 0 && out_channels % p->groups == 0,
             "groups must divide the channels");
  SW_REQUIRE(p->weight.element_bytes == 1
                 ? p->scales.data && sw_elements(&p->scales) == out_channels
                 : !p->scales.data,
             "int8 weights need one scale for each output channel, and others none");
  const int32_t length = sw_size_times(sw_last_size(&p->x) / p->groups, &p->kernel);
  SW_REQUIRE(sw_all_from(&p->weight.shape, 6, 1) && length > 0 && packed[0] == p->groups &&
                 packed[1] == sw_ceil_div(out_channels / p->groups, packed[4]) && packed[2] == 1 &&
                 packed[3] == sw_ceil_div(length, packed[5]),
             "the packed weight does not match the channels and the kernel");
  SW_REQUIRE(p->weight.element_bytes > 1 || length <= 65536, "a sum could overflow");
  SW_REQUIRE(p->activation >= 0 && p->activation <= SW_SILU, "the activation is unknown");
  SW_REQUIRE(!p->residual.data || sw_elements(&p->residual) == sw_size_times(1, shape),
             "the residual must have the result's size");
  return NULL;
}

sw_plan sw_float_conv_portable_plan(const sw_float_conv_params *p) {
  const int64_t length = (int64_t)p->weight.shape.at[3] * p->weight.shape.at[5];
  sw_plan plan =
      sw_work(sw_elements(&p->out) / sw_last_size(&p->out), sw_elements(&p->out) * length);
  plan.scratch_bytes = 4 * length;
  return plan;
}

/* Replaces the row by its numbers of steps, as int16, and returns the size of one. */
static float quantize_row(void *scratch, int32_t length) {
  const float *row = scratch;
  float least = 0, most = 0;
  for (int32_t k = 0; k < length; ++k)
    least = row[k] < least ? row[k] : least, most = row[k] > most ? row[k] : most;
  const sw_row_range range = sw_row_range_of(least, most);
  for (int32_t k = 0; k < length; ++k) {
    const int16_t steps = sw_row_steps(row[k], &range);
    /* A plain store could be moved before the load of the float that it overwrites. */
    memcpy((char *)scratch + 2 * k, &steps, sizeof steps);
  }
  return range.scale;
}

static int32_t integer_dot(const int8_t *weights, const sw_conv_shape *s, const int16_t *row,
                           int32_t length) {
  const int32_t depth = s->depth, pitch = s->block * depth;
  int32_t sum = 0;
  for (int32_t i = 0; i < depth; ++i)
    for (int32_t k = i, at = i; k < length; k += depth, at += pitch)
      sum += row[k] * weights[at];
  return sum;
}

static float dot(const sw_float_conv_params *p, const sw_conv_shape *s, int32_t at, const void *row,
                 int32_t length) {
  if (p->weight.element_bytes == 1)
    return (float)integer_dot((const int8_t *)p->weight.data + at, s, row, length);
  float sum = 0;
  for (int32_t k = 0; k < length; k += s->depth, at += s->block * s->depth)
    for (int32_t i = 0; i < sw_min(s->depth, length - k); ++i)
      sum += ((const float *)row)[k + i] * sw_weight(&p->weight, at + i);
  return sum;
}

void sw_float_conv_portable(const sw_float_conv_params *p, int32_t begin, int32_t end,
                            void *scratch) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const int32_t length = s.taps * s.group_in;
  const float *scales = p->scales.data, *bias = p->bias.data;
  float *out = (float *)p->out.data + begin * s.out_channels;
  for (int32_t pixel = begin; pixel < end; ++pixel)
    for (int32_t group = 0, c = 0; group < s.groups; ++group) {
      sw_conv_gather(&conv, &s, pixel, group, scratch);
      const float scale = p->weight.element_bytes == 1 ? quantize_row(scratch, length) : 1.0f;
      for (int32_t i = 0; i < s.group_out; ++i, ++c) {
        const int32_t at =
            ((group * s.blocks + i / s.block) * s.chunks * s.block + i % s.block) * s.depth;
        *out++ = dot(p, &s, at, scratch, length) * (scales ? scale * scales[c] : 1.0f) + bias[c];
      }
    }
  sw_float_finish(p, begin * s.out_channels, (end - begin) * s.out_channels);
}

/* Dense and grouped layers with int16 activations, around an instruction set's dot products.
 *
 * The weights are int8 or int16, and each filter is one run. An item is one output pixel. Scratch
 * holds its patch, padded to whole chunks with whatever was there, which meets zero weights. */
#ifndef SW_CONV_INT16_H
#define SW_CONV_INT16_H

#include "sw_conv.h"

/* The most filters in a block. */
#define SW_MOST_FILTERS 32

/* A patch against one block of filters. The sum over int8 weights fits an int32. So does that of
 * two products with int16 weights, since none of those is -32768. */
typedef void sw_narrow_dots(const int16_t *patch, const int8_t *weights, int32_t chunks,
                            int32_t *sums);
typedef void sw_wide_dots(const int16_t *patch, const int16_t *weights, int32_t chunks,
                          int64_t *sums);

static inline sw_plan sw_conv_int16_plan(const sw_conv_params *p, int32_t block, int32_t depth) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  if (!sw_is_wide(&p->x) || s.depthwise || s.runs != 1 || s.block != block || s.depth != depth ||
      p->weight_offset)
    return sw_decline();
  sw_plan plan = sw_work(sw_elements(&p->out) / s.out_channels,
                         (int64_t)sw_elements(&p->out) * (s.chunks + 8));
  plan.scratch_bytes = 2LL * s.chunks * depth;
  return plan;
}

/* One group's results for one pixel. */
static inline void sw_conv_int16_group(const sw_conv_params *p, const sw_conv_shape *s,
                                       const int16_t *patch, int32_t group, int16_t *out,
                                       sw_narrow_dots *narrow, sw_wide_dots *wide) {
  const int32_t chunks = s->runs * s->chunks, block = s->block, size = chunks * block * s->depth;
  const int32_t *multiplier = p->multiplier.data, low = p->low, high = p->high;
  const int8_t *shift = p->shift.data;
  int32_t c = group * s->group_out;
  const int32_t end = c + s->group_out;
  if (sw_is_wide(&p->weight)) {
    const int16_t *weights = (const int16_t *)p->weight.data + group * s->blocks * size;
    const int64_t *bias = p->bias.data;
    for (int64_t sums[SW_MOST_FILTERS]; c < end; weights += size) {
      wide(patch, weights, chunks, sums);
      for (int32_t i = 0; i < block && c < end; ++i, ++c)
        out[c] = (int16_t)sw_saturate(sw_rescale_wide(sums[i] + bias[c], multiplier[c], shift[c]),
                                      0, low, high);
    }
    return;
  }
  const int8_t *weights = (const int8_t *)p->weight.data + group * s->blocks * size;
  const int32_t *bias = p->bias.data;
  for (int32_t sums[SW_MOST_FILTERS]; c < end; weights += size) {
    narrow(patch, weights, chunks, sums);
    for (int32_t i = 0; i < block && c < end; ++i, ++c)
      out[c] = (int16_t)sw_saturate(sw_rescale(sums[i] + bias[c], multiplier[c], shift[c]), 0, low,
                                    high);
  }
}

static inline void sw_conv_int16_run(const sw_conv_params *p, int32_t begin, int32_t end,
                                     void *patch, sw_narrow_dots *narrow, sw_wide_dots *wide) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  for (int32_t pixel = begin; pixel < end; ++pixel)
    for (int32_t group = 0; group < s.groups; ++group) {
      sw_conv_gather(p, &s, pixel, group, patch);
      sw_conv_int16_group(p, &s, patch, group, (int16_t *)p->out.data + pixel * s.out_channels,
                          narrow, wide);
    }
}

/* Defines a set's kernels `conv_int16` and `linear_int16`. Its file has the two dot products as
 * `narrow_dots` and `wide_dots`, and their layouts as `NARROW_FILTERS`, `NARROW_DEPTH`,
 * `WIDE_FILTERS` and `WIDE_DEPTH`. */
#define SW_INT16_KERNELS(set)                                                                      \
  sw_plan sw_conv_int16_##set##_plan(const sw_conv_params *p) {                                    \
    return sw_is_wide(&p->weight) ? sw_conv_int16_plan(p, WIDE_FILTERS, WIDE_DEPTH)                \
                                  : sw_conv_int16_plan(p, NARROW_FILTERS, NARROW_DEPTH);           \
  }                                                                                                \
  void sw_conv_int16_##set(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {   \
    sw_conv_int16_run(p, begin, end, scratch, narrow_dots, wide_dots);                             \
  }                                                                                                \
  sw_plan sw_linear_int16_##set##_plan(const sw_linear_params *p) {                                \
    const sw_conv_params conv = sw_linear_as_conv(p);                                              \
    return sw_conv_int16_##set##_plan(&conv);                                                      \
  }                                                                                                \
  void sw_linear_int16_##set(const sw_linear_params *p, int32_t begin, int32_t end,                \
                             void *scratch) {                                                      \
    const sw_conv_params conv = sw_linear_as_conv(p);                                              \
    sw_conv_int16_##set(&conv, begin, end, scratch);                                               \
  }

#endif

/* Dense and grouped layers with int16 activations, around an instruction set's dot products.
 *
 * The weights are int8 or int16, and each filter is one run. An item is one output pixel. Scratch
 * holds its patch, padded to whole chunks with whatever was there, which meets zero weights. */
#ifndef SW_CONV_INT16_H
#define SW_CONV_INT16_H

#include "sw_conv.h"

/* So many channels are finished at once. Every block divides it. */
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

/* Whether each pixel reads just the input's pixel of its own index. */
static inline int sw_conv_is_pointwise(const sw_conv_shape *s) {
  const sw_conv_axis *axes[3] = {&s->d, &s->h, &s->w};
  for (int i = 0; i < 3; ++i)
    if (axes[i]->stride != 1 || axes[i]->input_dilation != 1 || axes[i]->before ||
        axes[i]->in != axes[i]->out)
      return 0;
  return s->taps == 1;
}

typedef union {
  int32_t narrow[SW_MOST_FILTERS];
  int64_t wide[SW_MOST_FILTERS];
} sw_sums;

/* The output stage, for `count` channels from `first`. */
static inline void sw_conv_int16_finish(const sw_conv_params *p, const sw_sums *sums, int32_t first,
                                        int32_t count, int16_t *out) {
  const int32_t *multiplier = (const int32_t *)p->multiplier.data + first;
  const int8_t *shift = (const int8_t *)p->shift.data + first;
  const int32_t low = p->low, high = p->high;
  if (sw_is_wide(&p->weight)) {
    const int64_t *bias = (const int64_t *)p->bias.data + first;
    for (int32_t i = 0; i < count; ++i)
      out[i] = (int16_t)sw_saturate(
          sw_rescale_wide(sums->wide[i] + bias[i], multiplier[i], shift[i]), 0, low, high);
    return;
  }
  const int32_t *bias = (const int32_t *)p->bias.data + first;
  for (int32_t i = 0; i < count; ++i)
    out[i] = (int16_t)sw_saturate(sw_rescale(sums->narrow[i] + bias[i], multiplier[i], shift[i]), 0,
                                  low, high);
}

static inline void sw_conv_int16_run(const sw_conv_params *p, int32_t begin, int32_t end,
                                     void *patch, sw_narrow_dots *narrow, sw_wide_dots *wide) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const int32_t chunks = s.runs * s.chunks, size = chunks * s.block * s.depth;
  const int is_pointwise = sw_conv_is_pointwise(&s);
  int16_t *out = (int16_t *)p->out.data + begin * s.out_channels;
  sw_sums sums;
  for (int32_t pixel = begin; pixel < end; ++pixel)
    for (int32_t group = 0, c = 0, at = 0; group < s.groups; ++group) {
      if (is_pointwise)
        memcpy(patch, (const int16_t *)p->x.data + (pixel * s.groups + group) * s.group_in,
               2 * (size_t)s.group_in);
      else
        sw_conv_gather(p, &s, pixel, group, patch);
      for (int32_t left = s.group_out, count; left > 0; left -= count, c += count, out += count) {
        count = sw_min(left, SW_MOST_FILTERS);
        if (sw_is_wide(&p->weight))
          for (int32_t i = 0; i < count; i += s.block, at += size)
            wide(patch, (const int16_t *)p->weight.data + at, chunks, sums.wide + i);
        else
          for (int32_t i = 0; i < count; i += s.block, at += size)
            narrow(patch, (const int8_t *)p->weight.data + at, chunks, sums.narrow + i);
        sw_conv_int16_finish(p, &sums, c, count, out);
      }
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

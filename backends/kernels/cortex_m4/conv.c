/* Dense and grouped convolution, three pixels at a time.
 *
 * Scratch holds the widened patches, then either one tap of padding or the patches as bytes. */
#include "patches.h"

sw_plan sw_conv_cortex_m4_plan(const sw_conv_params *p) {
  (void)p;
  return sw_work(1, 0);
}

static int are_all_quick(const int8_t *shift, int32_t count) {
  int32_t signs = 0;
  for (int32_t i = 0; i < count; ++i)
    signs |= shift[i] - LEAST_QUICK_SHIFT;
  return signs >= 0;
}

static int is_unit(const sw_conv_axis *axis) {
  return axis->taps == 1 && axis->stride == 1 && axis->before == 0 && axis->in == axis->out;
}

OUTLINED void gather_anything(const sw_conv_params *p, const sw_conv_shape *s, int32_t pixel,
                              int32_t group, int8_t *patch) {
  sw_conv_gather(p, s, pixel, group, (char *)patch);
}

OUTLINED void copy_windows(const sw_conv_params *p, const sw_conv_shape *s, const window *windows,
                           int32_t count, int8_t *patches) {
  ROLLED for (; count > 0; --count, patches += 4 * s->steps) {
    copy_window(s, p->x.data, windows++, p->x_zero_point, patches);
  }
}

void sw_conv_cortex_m4(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)begin, (void)end;
  const sw_conv_shape s = shape_in_rows(p);
  const int32_t pixels = s.batch * s.d.out * s.h.out * s.w.out, patch_bytes = 4 * s.steps;
  const int is_planar = p->kernel.count < 3 && s.h.spread == 1 && s.w.spread == 1;
  const int is_direct = is_planar && s.group_in % 4 == 0;
  const int is_pointwise = is_direct && is_unit(&s.h) && is_unit(&s.w);
  uint32_t *const patches = scratch;
  int8_t *const bytes = (int8_t *)(patches + STEP_WORDS * s.steps);
  if (is_direct)
    fill_words(bytes, s.group_in / 4, in_all_lanes(p->x_zero_point));

  tile_row row;
  row.zero_point = p->out_zero_point, row.patches = patches, row.steps = s.steps;
  row.pairs = are_all_quick(p->shift.data, s.out_channels) ? s.group_out / 2 : 0;
  cursor at = {0, 0, 0};
  window windows[TILE_PIXELS];
  for (int32_t pixel = 0; pixel < pixels; pixel += TILE_PIXELS) {
    const int32_t third = sw_min(pixels - pixel, TILE_PIXELS) - 1, second = third > 0;
    row.second = second * s.out_channels, row.third = third * s.out_channels;
    if (is_planar && !is_pointwise)
      for (int32_t i = 0; i < TILE_PIXELS; ++i)
        windows[i] = i <= third ? next_window(&s, &at) : windows[third];
    ROLLED for (int32_t group = 0; group < s.groups; ++group) {
      const int8_t *x = (const int8_t *)p->x.data + group * s.group_in;
      if (is_pointwise) {
        x += pixel * s.in_channels;
        widen(patches, x, x + second * s.in_channels, x + third * s.in_channels, s.steps);
      } else if (is_direct) {
        widen_windows(&s, x, windows, bytes, patches);
      } else {
        if (is_planar && has_adjacent_taps(&s))
          copy_windows(p, &s, windows, third + 1, bytes);
        else
          ROLLED for (int32_t i = 0; i <= third; ++i) {
            gather_anything(p, &s, pixel + i, group, bytes + i * patch_bytes);
          }
        widen(patches, bytes, bytes + second * patch_bytes, bytes + third * patch_bytes, s.steps);
      }
      const int32_t channel = group * s.group_out;
      row.bias = (const int32_t *)p->bias.data + channel;
      row.multiplier = (const int32_t *)p->multiplier.data + channel;
      row.shift = (const int8_t *)p->shift.data + channel;
      row.weights = (const int8_t *)p->weight.data + group * s.blocks * 2 * patch_bytes;
      row.out = (int8_t *)p->out.data + pixel * s.out_channels + channel;
      multiply_tiles(&row, s.group_out);
    }
  }
  apply_bounds(&p->out, p->low, p->high);
}

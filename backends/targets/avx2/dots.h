/* Dense convolution over int8 weights, for the sets beyond AVX2. An item is one panel of output
 * channels over one band: see band.h. */
#include "band.h"
#include "conv.h"
#include "panel.h"

#ifdef SW_SET

#define TAKES_QUADS(p) (HAS_QUADS && !sw_is_wide(&(p)->x))

SW_PRIMITIVE void select_panel(job *j, sw_output *outputs, const sw_conv_params *p,
                               const sw_conv_shape *s, int32_t group, int32_t panel, int quads) {
  const int32_t first = panel * PANEL, channels = sw_min(PANEL, s->group_out - first);
  const ptrdiff_t block_bytes = (ptrdiff_t)s->runs * s->chunks * DEPTH * s->block;
  j->blocks = sw_ceil_div(channels, s->block), j->vectors = sw_ceil_div(channels, LANES);
  for (int32_t b = 0; b < j->blocks; ++b) {
    sw_output_select(&outputs[b], p, group * s->group_out + first + b * s->block,
                     sw_min(s->block, channels - b * s->block));
    j->pitches[b] = outputs[b].vectors;
  }
  for (int32_t v = 0; v < j->vectors; ++v) {
    const int32_t b = v * LANES / s->block, lane = v * LANES % s->block;
    const int8_t *chunk = (const int8_t *)p->weight.data +
                          (group * s->blocks + first / s->block + b) * block_bytes + DEPTH * lane;
    /* The band holds quads 128 higher. */
    j->bias[v] = sw_subtract(sw_load(outputs[b].bias + lane / NARROW_BLOCK),
                             copy_filters(j, s, chunk, j->weights + v, quads, 128));
  }
}

SW_PRIMITIVE void run_items(const sw_conv_params *p, int32_t begin, int32_t end, char *scratch,
                            int quads) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const sw_band b = sw_band_of(p, s, quads);
  const int32_t panels = sw_ceil_div(s->group_out, PANEL);
  int32_t *pixels = (int32_t *)(scratch + b.pixels_at), *runs = (int32_t *)(scratch + b.runs_at);
  job j;
  sw_output outputs[BLOCKS];
  sw_band_tables(&b, p->run, pixels, runs);
  j.band = scratch, j.runs = runs, j.weights = (sw_vector *)(scratch + band_aligned(b.bytes));
  j.run_count = s->runs, j.steps = steps_of(s, quads), j.blocks = j.vectors = 0;
  for (int32_t item = begin; item < end; ++item) {
    const int32_t panel = item % panels, group = item / panels % s->groups;
    const int32_t band = item / panels / s->groups, plane = band / b.count;
    const int32_t first_row = band % b.count * b.rows, rows = sw_min(b.rows, s->h.out - first_row);
    const int32_t first = (plane * s->h.out + first_row) * s->w.out, total = rows * s->w.out;
    if (item == begin || panel == 0)
      sw_band_fill(&b, p, plane, first_row, rows, group, scratch);
    if (item == begin || panels * s->groups > 1)
      select_panel(&j, outputs, p, s, group, panel, quads);
    for (int32_t done = 0; done < total; done += PANEL_PIXELS) {
      const int32_t count = sw_min(total - done, PANEL_PIXELS);
      tiles(&j, pixels + done, count, quads);
      for (int32_t block = 0; block < j.blocks; ++block)
        sw_conv_avx2_output(&outputs[block], j.sums[block], first + done, count);
    }
  }
}

SW_SET void SW_KERNEL(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  if (TAKES_QUADS(p))
    run_items(p, begin, end, scratch, 1);
  else
    run_items(p, begin, end, scratch, 0);
}

sw_plan SW_PLAN(const sw_conv_params *p) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const int quads = TAKES_QUADS(p);
  /* A vector is within one block, and a panel is whole blocks of 16 or a single one of 8. */
  const int fits = s->block == WIDE_BLOCK || (s->block == LANES && s->blocks == 1);
  if (s->depthwise || !fits || !sw_conv_is_paired(p, s) ||
      sw_elements(&p->out) / s->out_channels < LEAST_PANEL_PIXELS)
    return sw_decline();
  /* Winograd's form saves more products than wider pairs do. */
  if (!quads && sw_conv_winograd_avx2_plan(p).items >= 0)
    return sw_decline();
  const sw_band b = sw_band_of(p, s, quads);
  sw_plan plan =
      sw_work(s->batch * s->d.out * b.count * s->groups * sw_ceil_div(s->group_out, PANEL),
              (int64_t)sw_elements(&p->out) * (s->taps * s->group_in / (quads ? 2 : 1) + 12) / 28);
  plan.scratch_bytes = band_aligned(b.bytes) + panel_bytes(s, quads);
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

#else
SW_DECLINE_ALL(sw_conv_params)
#endif

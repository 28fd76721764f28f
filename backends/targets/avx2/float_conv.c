/* A layer with float activations and int8 weights. A band of rows is quantized into scratch, and is
 * then the input of an int8 linear layer.
 *
 * A row's steps span 256 values from its own least one. It is stored as signed bytes, and what they
 * lack is made up from each filter's sum. */
#if LANES == 8
#include "floats_ymm.h"
#else
#include "floats_zmm.h"
#endif

#define TAKES_INT16 0
#include "blocks.h"
#include "float_rows.h"

/* That linear layer, which has no bias and no output stage, and where scratch holds each part. */
typedef struct {
  sw_conv_params p;
  sw_conv_shape s;
  sw_panels a;
  int32_t rows;
  int64_t pitch, patch_at, shuffled_at, steps_at, bytes;
} integer_layer;

static integer_layer integer_layer_of(const sw_float_conv_params *p) {
  integer_layer l;
  memset(&l.p, 0, sizeof l.p);
  l.p.run = sw_size_times(sw_last_size(&p->x) / p->groups, &p->kernel);
  const sw_tensor row = {NULL, {1, {l.p.run * p->groups}}, 1, 0};
  l.p.x = row, l.p.weight = p->weight, l.p.bias.shape = p->bias.shape, l.p.groups = p->groups;
  l.s = sw_conv_shape_of(&l.p), l.a = sw_panels_of(&l.p, &l.s);
  l.pitch = odd_lines(l.p.run);
  const int64_t patch = sw_aligned(4LL * l.p.run);
  l.rows = band_rows(p, l.pitch, patch + sw_shuffled_bytes(&l.a) + 4LL * l.a.runs.steps);
  l.patch_at = l.rows * l.pitch, l.shuffled_at = l.patch_at + patch;
  l.steps_at = l.shuffled_at + sw_shuffled_bytes(&l.a);
  l.bytes = l.steps_at + 4LL * l.a.runs.steps;
  return l;
}

sw_plan SW_PLAN(const sw_float_conv_params *p) {
  if (p->weight.element_bytes != 1 || p->weight.shape.at[4] != FLOAT_BLOCK)
    return sw_decline();
  const integer_layer l = integer_layer_of(p);
  const int64_t steps = l.a.runs.steps * (HAS_VNNI ? 1 : 3) + 12;
  const sw_plan plan = {sw_grid_items(float_grid(p, l.a.count)),
                        sw_elements(&p->out) * steps / (3 * LANES), l.bytes};
  return l.s.depthwise ? sw_decline() : plan;
}

/* The panels, and then each filter's sum, with room for a last whole vector. */
int64_t SW_CACHE(const sw_float_conv_params *p, void *memory) {
  const integer_layer l = integer_layer_of(p);
  const int64_t panels_bytes = sw_pack_panels(&l.p, memory),
                bytes = 4LL * (l.s.out_channels + LANES);
  if (!memory)
    return panels_bytes + bytes;
  int32_t *const totals = memset((char *)memory + panels_bytes, 0, (size_t)bytes);
  for (int32_t group = 0; group < l.s.groups; ++group)
    for (int32_t first = 0; first < l.s.group_out; first += PANEL) {
      const sw_filters f = sw_filters_of(&l.p, &l.s, group, first, PANEL);
      for (int32_t k = 0; k < l.p.run; ++k) {
        sw_column column;
        sw_read_column(&f, k, &column);
        for (int32_t i = 0; i < f.count; ++i)
          totals[f.first + i] += column.at[i];
      }
    }
  return panels_bytes + bytes;
}

/* A row's values are `scale` times its bytes plus `offset`. */
typedef struct {
  float scale;
  int32_t offset;
} row_scale;

/* It passes over a NaN. */
SW_INLINE sw_row_range range_of(const float *row, int32_t length) {
  floats least[2] = {floats_splat(0), floats_splat(0)}, most[2] = {least[0], least[0]};
  for (; length >= 2 * LANES; length -= 2 * LANES)
    UNROLLED for (int k = 0; k < 2; ++k, row += LANES) {
      const floats values = floats_load(row);
      least[k] = floats_min(values, least[k]), most[k] = floats_max(values, most[k]);
    }
  FLOATS_FOR_EACH(length, {
    const floats values = floats_load_some(row + i, n, 0);
    least[0] = floats_min(values, least[0]), most[0] = floats_max(values, most[0]);
  });
  return sw_row_range_of(-floats_largest(-floats_min(least[0], least[1])),
                         floats_largest(floats_max(most[0], most[1])));
}

/* Only the lower half of each is kept, which for a NaN is 0. */
SW_INLINE sw_vector steps_of(floats values, floats reciprocal) {
  return VEC(madd_epi16)(VEC(cvtps_epi32)(values * reciprocal), sw_splat(1));
}

/* It writes whole vectors of values. */
SW_INLINE row_scale quantize_row(const float *row, int32_t length, sw_row_range range, char *to) {
  /* A row that is not finite has a NaN scale, and may have no least step. */
  const row_scale result = {range.scale, (range.low >= -255.0f ? (int32_t)range.low : 0) + 128};
  const floats reciprocal = floats_splat(range.reciprocal);
  const sw_bounds bounds = sw_bounds_of(-result.offset, INT8_MIN, INT8_MAX);
  const sw_vector flip = VEC(set1_epi8)((char)(HAS_VNNI ? RAISED : 0));
  for (; length >= 4 * LANES; length -= 4 * LANES, row += 4 * LANES, to += 4 * LANES) {
    sw_vector steps[4];
    UNROLLED for (int k = 0; k < 4; ++k) steps[k] =
        steps_of(floats_load(row + k * LANES), reciprocal);
    sw_store(to, sw_narrow_4(steps[0], steps[1], steps[2], steps[3], &bounds) ^ flip);
  }
  FLOATS_FOR_EACH(length, {
    const sw_vector steps = steps_of(floats_load_some(row + i, n, 0), reciprocal);
    sw_store_part(to + i, sw_narrow_4(steps, steps, steps, steps, &bounds) ^ flip, 0, 4);
  });
  return result;
}

typedef struct {
  const sw_float_conv_params *p;
  const int32_t *totals;
  row_scale rows[FLOAT_BAND_ROWS];
  /* The band's first row, the first channel in hand, and its group's channels from there on. */
  int32_t top, channel, channels;
} job;

static void quantize_band(job *j, const sw_conv_params *conv, const sw_conv_shape *s, int32_t group,
                          int32_t rows, const integer_layer *l, char *scratch) {
  const int32_t length = l->p.run;
  if (sw_rows_are_given(s)) {
    const float *row = (const float *)conv->x.data + j->top * s->in_channels + group * length;
    /* A range is found a row ahead, so that its divisions overlap other work. */
    sw_row_range next = range_of(row, length);
    for (int32_t r = 0; r < rows; ++r, row += s->in_channels) {
      const sw_row_range range = next;
      if (r + 1 < rows)
        next = range_of(row + s->in_channels, length);
      j->rows[r] = quantize_row(row, length, range, scratch + r * l->pitch);
    }
    return;
  }
  float *const patch = (float *)(scratch + l->patch_at);
  for (int32_t r = 0; r < rows; ++r) {
    sw_conv_gather(conv, s, j->top + r, group, (char *)patch);
    j->rows[r] = quantize_row(patch, length, range_of(patch, length), scratch + r * l->pitch);
  }
}

/* With the portable kernel's roundings. */
static void finish_block(const void *layer, const sw_panel *panel, int32_t later, sw_vector *sums,
                         int32_t done, int32_t count) {
  const job *j = layer;
  const int32_t channel = j->channel + later * PANEL,
                channels = sw_min(PANEL, j->channels - later * PANEL);
  const float *const scales = (const float *)j->p->scales.data + channel;
  const float *const biases = (const float *)j->p->bias.data + channel;
  const row_scale *const rows = j->rows + done;
  const ptrdiff_t pitch = panel->vectors == 3 ? 4 : panel->vectors;
  const float_block block = {(floats *)sums, pitch, j->top + done, count, channel, channels};
  FLOATS_FOR_EACH(block.channels, {
    const floats scale = floats_load_some(scales + i, n, 0),
                 bias = floats_load_some(biases + i, n, 0);
    const sw_vector total = sw_load(j->totals + block.channel + i);
    sw_vector *own = sums + i / LANES;
    for (ptrdiff_t r = 0; r < count; ++r, own += pitch) {
      const sw_vector exact =
          VEC(add_epi32)(*own, VEC(mullo_epi32)(sw_splat(rows[r].offset), total));
      *own = (sw_vector)(VEC(cvtepi32_ps)(exact) * (floats_splat(rows[r].scale) * scale) + bias);
    }
  });
  store_block(j->p, block);
}

void SW_KERNEL(const sw_float_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *memory) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const integer_layer l = integer_layer_of(p);
  const char *const panels = cached;
  char *const scratch = memory;
  int32_t offsets[FLOAT_BAND_ROWS], run = 0;
  const sw_band band = {
      l.a, scratch, scratch + l.shuffled_at, offsets, (int32_t *)(scratch + l.steps_at), &run};
  for (int32_t r = 0; r < l.rows; ++r)
    offsets[r] = r * (int32_t)l.pitch;
  for (int32_t step = 0, count = l.a.runs.steps; step < count; ++step)
    band.steps[step] = 4 * step;
  job j;
  j.p = p, j.totals = (const int32_t *)(panels + l.a.bytes * s.groups * l.a.count);
  while (begin < end) {
    sw_part part = sw_next_part(float_grid(p, l.a.count), &begin, end);
    for (int32_t rows; part.row < part.row_end; part.row += rows) {
      rows = sw_band_rows(&part, row_count(p), l.rows), j.top = part.row;
      for (int32_t i = part.panel; i < part.panel_end;) {
        const int32_t group = i / l.a.count, first = i % l.a.count * PANEL;
        if (i == part.panel || first == 0)
          quantize_band(&j, &conv, &s, group, rows, &l, scratch);
        j.channel = group * s.group_out + first, j.channels = s.group_out - first;
        i += run_panels(&band, sw_panel_after(&l.a, panels, i), part.panel_end - i, rows, &j);
      }
    }
  }
}

/* Float activations against int8 weights, for the sets beyond AVX2, with float_conv.c's arithmetic.
 * An item is one panel of channels over one band of rows. */
#include "float_rows.h"
#include "panel.h"

#ifdef SW_SET

/* The steps of a row, as bytes above the least that it can have. Returns that least step. */
static int32_t raise_row(const int16_t *steps, int32_t length, float low, uint8_t *raised) {
  /* A row that is not finite has a NaN scale, and may have no least step. */
  const int32_t least = low >= -255.0f ? (int32_t)low : 0;
  for (int32_t k = 0; k < length; ++k)
    raised[k] = (uint8_t)(steps[k] - least);
  return least;
}

/* One block of channels from `first`, for `rows` rows. `totals` has the sum of each filter. */
SW_PRIMITIVE void finish(const sw_float_conv_params *p, const __m256i *sums, const int32_t *totals,
                         const float *row_scales, const int32_t *least, int32_t rows, int32_t first,
                         int32_t channels, float *out) {
  const int32_t pitch = sw_last_size(&p->out);
  __m256 bias[2], scales[2];
  load_block((const float *)p->bias.data + first, channels, bias);
  load_block((const float *)p->scales.data + first, channels, scales);
  for (int32_t r = 0; r < rows; ++r, out += pitch) {
    float partial[FLOAT_BLOCK];
    for (int v = 0; v < 2 && 8 * v < channels; ++v) {
      __m256i exact = sums[2 * r + v];
      if (HAS_QUADS)
        exact = _mm256_add_epi32(
            exact, _mm256_mullo_epi32(_mm256_set1_epi32(least[r]), sw_load32(totals + 8 * v)));
      const __m256 scale = _mm256_mul_ps(_mm256_set1_ps(row_scales[r]), scales[v]);
      _mm256_storeu_ps((channels == FLOAT_BLOCK ? out : partial) + 8 * v,
                       _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(exact), scale), bias[v]));
    }
    if (channels < FLOAT_BLOCK)
      memcpy(out, partial, 4 * (size_t)channels);
  }
}

/* From one row of the band to the next: as `row_bytes`, an odd multiple of 64. */
static int32_t band_pitch(const sw_conv_shape *s) {
  return (sw_ceil_div(4 * steps_of(s, HAS_QUADS), 64) | 1) * 64;
}

/* Scratch holds one row as floats and as int16, then the band, and from here on the panel. */
static int64_t panel_at(const sw_float_conv_params *p, const sw_conv_shape *s) {
  return 3LL * row_bytes(p) + (int64_t)sw_min(pixels(p), FLOAT_BAND_ROWS) * band_pitch(s);
}

SW_SET void SW_KERNEL(const sw_float_conv_params *p, int32_t begin, int32_t end, void *memory) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  const int32_t panels = sw_ceil_div(s.group_out, PANEL), length = s.taps * s.group_in, run = 0;
  char *const scratch = memory, *const band = scratch + 3 * row_bytes(p);
  float row_scales[FLOAT_BAND_ROWS];
  int32_t offsets[FLOAT_BAND_ROWS], least[FLOAT_BAND_ROWS], totals[PANEL];
  job j;
  j.band = band, j.runs = &run, j.weights = (sw_vector *)(scratch + panel_at(p, &s));
  j.run_count = 1, j.steps = steps_of(&s, HAS_QUADS);
  for (int b = 0; b < BLOCKS; ++b)
    j.pitches[b] = 2;
  for (int32_t item = begin; item < end; ++item) {
    const int32_t first = item % panels * PANEL, group = item / panels % s.groups;
    const int32_t top = item / panels / s.groups * FLOAT_BAND_ROWS;
    const int32_t rows = sw_min(FLOAT_BAND_ROWS, pixels(p) - top);
    const int32_t channels = sw_min(PANEL, s.group_out - first);
    for (int32_t r = 0; (item == begin || first == 0) && r < rows; ++r) {
      char *const row = band + (offsets[r] = r * band_pitch(&s));
      int16_t *const steps = (int16_t *)(HAS_QUADS ? scratch + 2 * row_bytes(p) : row);
      sw_conv_gather(&conv, &s, top + r, group, scratch);
      const sw_row_range range = quantize_row(memory, length, steps);
      row_scales[r] = range.scale;
      least[r] = HAS_QUADS ? raise_row(steps, length, range.low, (uint8_t *)row) : 0;
    }
    j.vectors = sw_ceil_div(channels, LANES);
    for (int32_t v = 0; v < j.vectors; ++v) {
      const int32_t channel = first + v * LANES;
      const int8_t *chunk =
          (const int8_t *)p->weight.data + DEPTH * (channel % FLOAT_BLOCK) +
          (ptrdiff_t)(group * s.blocks + channel / FLOAT_BLOCK) * s.chunks * DEPTH * FLOAT_BLOCK;
      sw_store(totals + v * LANES, copy_filters(&j, &s, chunk, j.weights + v, HAS_QUADS, 1));
      j.bias[v] = sw_splat(0);
    }
    for (int32_t done = 0; done < rows; done += PANEL_PIXELS) {
      const int32_t count = sw_min(rows - done, PANEL_PIXELS);
      tiles(&j, offsets + done, count, HAS_QUADS);
      for (int32_t c = 0; c < channels; c += FLOAT_BLOCK) {
        const int32_t channel = group * s.group_out + first + c;
        finish(p, j.sums[c / FLOAT_BLOCK], totals + c, row_scales + done, least + done, count,
               channel, sw_min(FLOAT_BLOCK, channels - c),
               (float *)p->out.data + (top + done) * s.out_channels + channel);
      }
    }
  }
}
SW_STATIC_ASSERT(FLOAT_BLOCK == WIDE_BLOCK);

sw_plan SW_PLAN(const sw_float_conv_params *p) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  if (!is_quantized(p) || s.block != FLOAT_BLOCK || s.depth != DEPTH || s.runs != 1 ||
      s.chunks > 1 << 20 || pixels(p) < LEAST_PANEL_PIXELS)
    return sw_decline();
  sw_plan plan =
      sw_work(sw_ceil_div(pixels(p), FLOAT_BAND_ROWS) * s.groups * sw_ceil_div(s.group_out, PANEL),
              (int64_t)sw_elements(&p->out) * steps_of(&s, HAS_QUADS) / 14);
  plan.scratch_bytes = panel_at(p, &s) + panel_bytes(&s, HAS_QUADS);
  return plan;
}

#else
SW_DECLINE_ALL(sw_float_conv_params)
#endif

/* Convolution on `vpmaddwd`, in tiles of up to 6 pixels by 8 or 16 output channels.
 * An item is one block of output channels over one band: see band.h. */
#include "band.h"
#include "tiles.h"

/* What the tiles of one item share. */
typedef struct {
  __m256i bias[2];
  sw_factors factors[2];
  sw_bounds bounds;
  const char *wide;
  const int32_t *pixels, *runs;
  const int8_t *weight;
  int8_t *out;
  /* `pitch` is in bytes. */
  int32_t run_count, steps, channels, pitch, wide_out, low, high;
} job;

/* Stores up to 32 results: `rows` pixels of `vectors` times 8 channels. */
SW_INLINE void store(const job *j, __m256i bytes, int8_t *out, int rows, int vectors) {
  const __m128i halves[2] = {_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)};
  if (__builtin_expect(j->channels < 8 * vectors, 0)) {
    int8_t all[32];
    sw_store32(all, bytes);
    for (int r = 0; r < rows; ++r)
      for (int32_t c = 0; c < j->channels; ++c)
        out[r * j->pitch + c] = all[r * 8 * vectors + c];
    return;
  }
  UNROLLED for (int r = 0; r < rows; ++r) {
    if (vectors == 2)
      sw_store16(out + r * j->pitch, halves[r]);
    else
      sw_store8(out + r * j->pitch,
                r % 2 ? _mm_unpackhi_epi64(halves[r / 2], halves[r / 2]) : halves[r / 2]);
  }
}

static __attribute__((noinline)) void store_wide(const job *j, const __m256i *sums, int32_t pixel,
                                                 int rows, int vectors) {
  for (int i = 0; i < rows * vectors; ++i) {
    const int32_t first = i % vectors * 8, count = sw_min(j->channels - first, 8);
    const __m128i values =
        sw_narrow8_wide(sw_shrink8(sums[i], &j->factors[i % vectors]), j->low, j->high);
    int8_t *out = j->out + (ptrdiff_t)(pixel + i / vectors) * j->pitch + 2 * first;
    if (count == 8)
      sw_store16(out, values);
    else if (count > 0)
      memcpy(out, &values, 2 * (size_t)count);
  }
}

SW_INLINE void tile(const job *j, int32_t pixel, int rows, int vectors, int depthwise) {
  __m256i sums[TILE_ROWS * 2];
  const char *x[TILE_ROWS];
  const int count = rows * vectors;
  const int8_t *packed = j->weight;
  UNROLLED for (int i = 0; i < count; ++i) sums[i] = j->bias[i % vectors];
  UNROLLED for (int r = 0; r < rows; ++r) x[r] = j->wide + j->pixels[pixel + r];
  const int32_t *run = j->runs, *const last_run = run + j->run_count;
  do {
    ptrdiff_t offset = *run;
    const ptrdiff_t end = offset + 4 * (ptrdiff_t)j->steps;
    do {
      __m256i weight[2];
      if (rows <= 2)
        sw_prefetch(packed);
      UNROLLED for (int v = 0; v < vectors; ++v, packed += 16) weight[v] =
          _mm256_cvtepi8_epi16(sw_load16(packed));
      UNROLLED for (int r = 0; r < rows; ++r)
          sw_accumulate(sums + r * vectors, x[r] + offset, weight, vectors, depthwise);
      offset += 4;
    } while (!depthwise && offset != end);
  } while (++run != last_run);

  if (__builtin_expect(j->factors[0].grows, 0)) {
    UNROLLED for (int i = 0; i < count; ++i) sums[i] = sw_grow8(sums[i], &j->factors[i % vectors]);
  }
  if (j->wide_out) {
    __m256i spilled[TILE_ROWS * 2];
    UNROLLED for (int i = 0; i < count; ++i) spilled[i] = sums[i];
    store_wide(j, spilled, pixel, rows, vectors);
    return;
  }
  UNROLLED for (int i = 0; i < count; i += 4) {
    __m256i steps[4];
    UNROLLED for (int k = 0; k < 4; ++k) steps[k] =
        i + k < count ? sw_shrink8(sums[i + k], &j->factors[k % vectors]) : steps[0];
    const __m256i bytes = sw_narrow32(steps[0], steps[1], steps[2], steps[3], &j->bounds, 1);
    store(j, bytes, j->out + (ptrdiff_t)(pixel + i / vectors) * j->pitch,
          sw_min(4, count - i) / vectors, vectors);
  }
}

SW_INLINE void tiles(const job *j, int32_t count, int vectors, int depthwise) {
#define TILE(first, rows) tile(j, first, rows, vectors, depthwise)
  SW_FOR_EACH_TILE(count, TILE);
}

static void dense_8(const job *j, int32_t count) { tiles(j, count, 1, 0); }
static void dense_16(const job *j, int32_t count) { tiles(j, count, 2, 0); }
static void depthwise_8(const job *j, int32_t count) { tiles(j, count, 1, 1); }
static void depthwise_16(const job *j, int32_t count) { tiles(j, count, 2, 1); }

/* Loads the bias and the factors of `j->channels` channels from `first`. */
static void load_channels(job *j, const sw_conv_params *p, int32_t first, int32_t block) {
  const int32_t *bias = (const int32_t *)p->bias.data + first,
                *multiplier = (const int32_t *)p->multiplier.data + first;
  const int8_t *shift = (const int8_t *)p->shift.data + first;
  int32_t whole_bias[16], whole_multiplier[16];
  int8_t whole_shift[16];
  if (j->channels < block) {
    for (int32_t c = 0; c < block; ++c) {
      const int32_t from = sw_min(c, j->channels - 1);
      whole_bias[c] = bias[from], whole_multiplier[c] = multiplier[from],
      whole_shift[c] = shift[from];
    }
    bias = whole_bias, multiplier = whole_multiplier, shift = whole_shift;
  }
  for (int32_t v = 0; v < block / 8; ++v) {
    j->bias[v] = sw_load32(bias + 8 * v);
    j->factors[v] = sw_factors_of(sw_load32(multiplier + 8 * v), sw_widen8(shift + 8 * v));
    j->factors[0].grows |= j->factors[v].grows;
  }
}

sw_plan sw_conv_avx2_plan(const sw_conv_params *p) {
  const sw_band b = sw_band_of(p);
  const sw_conv_shape *s = &b.s;
  const int32_t last = p->kernel.count - 1, run_taps = p->run / s->group_in;
  const int runs_are_adjacent = run_taps == 1 || (run_taps == p->kernel.at[last] &&
                                                  (s->depthwise || p->dilation.at[last] == 1));
  if (s->depth != 2 || (s->block != 8 && s->block != 16) || !runs_are_adjacent ||
      p->weight_offset || b.bytes > INT32_MAX)
    return sw_decline();
  sw_plan plan = sw_work(s->batch * s->d.out * b.count * s->groups * s->blocks,
                         (int64_t)sw_elements(&p->out) * (s->taps * s->group_in + 12) / 28);
  plan.scratch_bytes = b.bytes;
  return plan;
}

void sw_conv_avx2(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_band b = sw_band_of(p);
  const sw_conv_shape *s = &b.s;
  void (*const run_tiles)(const job *, int32_t) = s->depthwise
                                                      ? (s->block == 8 ? depthwise_8 : depthwise_16)
                                                      : (s->block == 8 ? dense_8 : dense_16);
  int32_t *pixels = (int32_t *)((char *)scratch + b.pixels_at),
          *runs = (int32_t *)((char *)scratch + b.runs_at);
  job j;
  sw_band_tables(&b, p->run, pixels, runs);
  j.pixels = pixels, j.runs = runs, j.steps = s->steps, j.pitch = s->out_channels * b.element_bytes;
  j.wide_out = sw_is_wide(&p->out), j.low = p->low, j.high = p->high;
  j.run_count = s->depthwise ? s->runs * s->steps : s->runs;
  j.bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  while (begin < end) {
    const int32_t part = begin / s->blocks, group = part % s->groups, band = part / s->groups;
    const int32_t plane = band / b.count, first_row = band % b.count * b.rows;
    const int32_t rows = sw_min(b.rows, s->h.out - first_row);
    sw_band_fill(&b, p, plane, first_row, rows, group, scratch);
    for (int32_t block = begin % s->blocks; block < s->blocks && begin < end; ++block, ++begin) {
      const int32_t first = group * s->group_out + block * s->block;
      j.channels = sw_min(s->block, s->group_out - block * s->block);
      j.wide = (const char *)scratch + (s->depthwise ? first * 4 : 0);
      j.weight = (const int8_t *)p->weight.data +
                 (group * s->blocks + block) * s->runs * s->steps * s->block * 2;
      j.out = (int8_t *)p->out.data + (plane * s->h.out + first_row) * s->w.out * j.pitch +
              first * b.element_bytes;
      load_channels(&j, p, first, s->block);
      run_tiles(&j, rows * s->w.out);
    }
  }
}

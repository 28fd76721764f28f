/* Dense convolution over int8 weights, for the sets beyond AVX2. An item is one panel of output
 * channels over one band: see band.h.
 *
 * Files have AVX2's layout on every x86 machine, so an item first copies its weights into scratch,
 * as [run, step, vector]. In a step, each 32-bit lane multiplies
 *
 *   quads  four bytes by `vpdpbusd`, for int8 values under VNNI. The values must be unsigned, so
 *          the band holds them 128 higher, and the copy takes 128 times each filter off its bias
 *   pairs  two int16, otherwise
 *
 * A set's header defines `SW_SET`, the attribute that enables it, if the compiler knows the set.
 * No flag is needed, so an older compiler builds a kernel that declines every call. */
#include "band.h"
#include "conv.h"
#include "conv_output.h"

#ifdef SW_SET

#define VECTORS (PANEL / LANES)
#define BLOCKS (PANEL / WIDE_BLOCK)
/* Between output stages. A multiple of the tile's rows. */
#define PANEL_PIXELS 48

/* The type that the instructions add in. GCC keeps a second copy of sums that have another. */
typedef int32_t lane_sums __attribute__((vector_size(4 * LANES)));

/* What the tiles of one panel share. */
typedef struct {
  sw_vector bias[VECTORS];
  /* For each block, as the output stage takes them. */
  __m256i sums[BLOCKS][2 * PANEL_PIXELS + OUTPUT_SLACK + 1];
  sw_output outputs[BLOCKS];
  const char *band;
  const int32_t *runs;
  sw_vector *weights;
  int32_t run_count, steps, blocks, vectors;
} job;

#ifdef SW_HAS_QUADS
#define TAKES_QUADS(p) (!sw_is_wide(&(p)->x))
#define DOT(quads, ...) ((quads) ? sw_dot_quads(__VA_ARGS__) : sw_dot_pairs(__VA_ARGS__))
#else
#define TAKES_QUADS(p) 0
#define DOT(quads, ...) ((void)(quads), sw_dot_pairs(__VA_ARGS__))
#endif

SW_PRIMITIVE void tile(job *j, const int32_t *pixels, int32_t first, int rows, int vectors,
                       int quads) {
  lane_sums sums[TILE_ROWS][VECTORS];
  const char *x[TILE_ROWS];
  const sw_vector *packed = j->weights;
  UNROLLED for (int r = 0; r < rows; ++r) {
    x[r] = j->band + pixels[first + r];
    UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] = (lane_sums)j->bias[v];
  }
  /* One loop over all runs, since compilers copy the sums between the levels of two. */
  const int32_t *run = j->runs;
  const ptrdiff_t run_bytes = 4 * (ptrdiff_t)j->steps;
  const sw_vector *const last = packed + (ptrdiff_t)j->run_count * j->steps * vectors;
  ptrdiff_t offset = 0, end = 0;
  do {
    if (offset == end)
      offset = *run++, end = offset + run_bytes;
    UNROLLED for (int r = 0; r < rows; ++r) {
      int32_t values;
      memcpy(&values, x[r] + offset, sizeof values);
      UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] =
          (lane_sums)DOT(quads, (sw_vector)sums[r][v], sw_splat(values), packed[v]);
    }
    offset += 4, packed += vectors;
  } while (packed != last);
  /* Where a block has fewer channels than a vector, each row overwrites the excess of the last. */
  UNROLLED for (int r = 0; r < rows; ++r) UNROLLED for (int v = 0; v < vectors; ++v) {
    const int block = v * LANES / WIDE_BLOCK, half = v * LANES % WIDE_BLOCK / NARROW_BLOCK;
    sw_store(j->sums[block] + (first + r) * j->outputs[block].vectors + half,
             (sw_vector)sums[r][v]);
  }
}

#define TILE(first, rows) tile(j, pixels, first, rows, vectors, quads)
SW_PRIMITIVE void tiles(job *j, const int32_t *pixels, int32_t count, int quads) {
#define TILES(width)                                                                               \
  if (width <= VECTORS && j->vectors == width) {                                                   \
    const int vectors = width <= VECTORS ? width : 1;                                              \
    SW_FOR_EACH_TILE(count, TILE);                                                                 \
  }
  TILES(1) TILES(2) TILES(3) TILES(4)
}
SW_STATIC_ASSERT(VECTORS <= 4);

/* Copies one vector of the panel's filters from `chunk` on. Returns what the band's 128 adds. */
SW_PRIMITIVE sw_vector copy_filters(const job *j, const sw_conv_shape *s, const int8_t *chunk,
                                    sw_vector *to, int quads) {
  static const int8_t zeros[DEPTH * LANES] = {0};
  const ptrdiff_t chunk_bytes = DEPTH * s->block, pitch = j->vectors;
  sw_vector excess = sw_splat(0);
  for (int32_t run = 0; run < s->runs; ++run)
    for (int32_t left = s->chunks; left > 0; to += pitch) {
      const int32_t taken = quads && left > 1 ? 2 : 1;
      *to = quads ? sw_quads(chunk, taken == 2 ? chunk + chunk_bytes : zeros) : sw_pairs(chunk);
      if (quads)
        excess = DOT(1, excess, sw_splat((int32_t)0x80808080), *to);
      left -= taken, chunk += taken * chunk_bytes;
    }
  return excess;
}

SW_PRIMITIVE void select_panel(job *j, const sw_conv_params *p, const sw_conv_shape *s,
                               int32_t group, int32_t panel, int quads) {
  const int32_t first = panel * PANEL, channels = sw_min(PANEL, s->group_out - first);
  const ptrdiff_t block_bytes = (ptrdiff_t)s->runs * s->chunks * DEPTH * s->block;
  j->blocks = sw_ceil_div(channels, s->block), j->vectors = sw_ceil_div(channels, LANES);
  for (int32_t b = 0; b < j->blocks; ++b)
    sw_output_select(&j->outputs[b], p, group * s->group_out + first + b * s->block,
                     sw_min(s->block, channels - b * s->block));
  for (int32_t v = 0; v < j->vectors; ++v) {
    const int32_t b = v * LANES / s->block, lane = v * LANES % s->block;
    const int8_t *chunk = (const int8_t *)p->weight.data +
                          (group * s->blocks + first / s->block + b) * block_bytes + DEPTH * lane;
    j->bias[v] = sw_subtract(sw_load(j->outputs[b].bias + lane / NARROW_BLOCK),
                             copy_filters(j, s, chunk, j->weights + v, quads));
  }
}

static int32_t steps_of(const sw_conv_shape *s, int quads) {
  return sw_ceil_div(s->chunks, quads ? 2 : 1);
}

SW_PRIMITIVE void run_items(const sw_conv_params *p, int32_t begin, int32_t end, char *scratch,
                            int quads) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const sw_band b = sw_band_of(p, s, quads);
  const int32_t panels = sw_ceil_div(s->group_out, PANEL);
  int32_t *pixels = (int32_t *)(scratch + b.pixels_at), *runs = (int32_t *)(scratch + b.runs_at);
  job j;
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
      select_panel(&j, p, s, group, panel, quads);
    for (int32_t done = 0; done < total; done += PANEL_PIXELS) {
      const int32_t count = sw_min(total - done, PANEL_PIXELS);
      tiles(&j, pixels + done, count, quads);
      for (int32_t block = 0; block < j.blocks; ++block)
        sw_conv_avx2_output(&j.outputs[block], j.sums[block], first + done, count);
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
  const int32_t vectors = sw_ceil_div(sw_min(s->group_out, PANEL), LANES);
  sw_plan plan =
      sw_work(s->batch * s->d.out * b.count * s->groups * sw_ceil_div(s->group_out, PANEL),
              (int64_t)sw_elements(&p->out) * (s->taps * s->group_in / (quads ? 2 : 1) + 12) / 28);
  plan.scratch_bytes = band_aligned(b.bytes) + 4LL * LANES * vectors * s->runs * steps_of(s, quads);
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

#else

void SW_KERNEL(const sw_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)p, (void)begin, (void)end, (void)scratch;
}

sw_plan SW_PLAN(const sw_conv_params *p) {
  (void)p;
  return sw_decline();
}

#endif

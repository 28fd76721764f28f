/* Any convolution on `vpmaddwd`, in tiles of up to 6 pixels by 8 or 16 output channels.
 * An item is one block of output channels over one band: see band.h. Over int16 weights a block has
 * 8 channels, and its two vectors are the parts of a split sum: see sw_math.h. */
#include "conv.h"
#include "band.h"
#include "conv_output.h"
#include "split_sums.h"
#include "tiles.h"

#define MOST_WIDE_CHUNKS 65536
SW_STATIC_ASSERT(MOST_WIDE_CHUNKS <= SW_MOST_SPLIT_TERMS);

/* What the tiles of one item share. */
typedef struct {
  sw_output output;
  sw_narrowing narrowing;
  const char *wide;
  const int32_t *runs;
  const int8_t *weight;
  /* `chunk_bytes` is of the packed weights. */
  int32_t run_count, chunks, chunk_bytes;
} job;

SW_INLINE void tile(const job *j, const int32_t *pixels, __m256i *result, int rows, int vectors,
                    int depthwise, int is_split) {
  __m256i sums[TILE_ROWS * 2];
  const char *x[TILE_ROWS];
  const int count = rows * vectors;
  const ptrdiff_t chunk_bytes = vectors == 2 ? 32 : j->chunk_bytes;
  const int8_t *packed = j->weight;
  UNROLLED for (int i = 0; i < count; ++i) sums[i] =
      is_split ? _mm256_setzero_si256() : j->output.bias[i % vectors];
  UNROLLED for (int r = 0; r < rows; ++r) x[r] = j->wide + pixels[r];
  const int32_t *run = j->runs, *const last_run = run + j->run_count;
  do {
    ptrdiff_t offset = *run;
    const ptrdiff_t end = offset + 4 * (ptrdiff_t)j->chunks;
    do {
      __m256i weight[2];
      if (rows <= 2)
        sw_prefetch(packed);
      if (is_split) {
        weight[0] = sw_load32(packed);
        UNROLLED for (int r = 0; r < rows; ++r)
            sw_accumulate_split(sums + 2 * r, x[r] + offset, weight[0], depthwise);
      } else {
        UNROLLED for (int v = 0; v < vectors; ++v) weight[v] = sw_widen16(packed + 16 * v);
        UNROLLED for (int r = 0; r < rows; ++r)
            sw_accumulate(sums + r * vectors, x[r] + offset, weight, vectors, depthwise);
      }
      offset += 4, packed += chunk_bytes;
      /* Hides their strides, or compilers work out new pointers before and after every run. */
      __asm__("" : "+r"(offset), "+r"(packed));
    } while (!depthwise && offset != end);
  } while (++run != last_run);
  UNROLLED for (int i = 0; i < count; ++i) result[i] = sums[i];
}

typedef void tiles_function(const job *j, const int32_t *pixels, int32_t count, __m256i *sums);

#define TILE(first, rows)                                                                          \
  tile(j, pixels + first, sums + first * vectors, rows, vectors, depthwise, is_split)
#define TILES(name, VECTORS, DEPTHWISE, IS_SPLIT)                                                  \
  static void name(const job *j, const int32_t *pixels, int32_t count, __m256i *sums) {            \
    const int vectors = VECTORS, depthwise = DEPTHWISE, is_split = IS_SPLIT;                       \
    SW_FOR_EACH_TILE(count, TILE);                                                                 \
  }
TILES(dense_8, 1, 0, 0)
TILES(dense_16, 2, 0, 0)
TILES(depthwise_8, 1, 1, 0)
TILES(depthwise_16, 2, 1, 0)
TILES(dense_split, 2, 0, 1)
TILES(depthwise_split, 2, 1, 1)

static void run_block(const job *j, int depthwise, const int32_t *pixels, int32_t first,
                      int32_t total) {
  const int is_split = sw_is_wide(&j->output.p->weight);
  tiles_function *const tiles = is_split ? (depthwise ? depthwise_split : dense_split)
                                : j->output.vectors == 1 ? (depthwise ? depthwise_8 : dense_8)
                                                         : (depthwise ? depthwise_16 : dense_16);
  __m256i sums[2 * OUTPUT_PIXELS + OUTPUT_SLACK];
  for (int32_t done = 0; done < total; done += OUTPUT_PIXELS) {
    const int32_t count = sw_min(total - done, OUTPUT_PIXELS);
    tiles(j, pixels + done, count, sums);
    for (int32_t i = 0; is_split && i < count; ++i)
      sums[i] = sw_narrow_split(&j->narrowing, sums[2 * i], sums[2 * i + 1]);
    sw_conv_avx2_output(&j->output, sums, first + done, count);
  }
}

void sw_conv_avx2(const sw_conv_params *p, int32_t begin, int32_t end, void *memory) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  char *const scratch = memory;
  const sw_band b = sw_band_of(p, s, 0);
  int32_t *pixels = (int32_t *)(scratch + b.pixels_at), *runs = (int32_t *)(scratch + b.runs_at);
  job j;
  sw_band_tables(&b, p->run, pixels, runs);
  j.runs = runs, j.chunks = s->chunks, j.chunk_bytes = 2 * s->block * p->weight.element_bytes;
  j.run_count = s->depthwise ? s->runs * s->chunks : s->runs;
  while (begin < end) {
    const int32_t part = begin / s->blocks, group = part % s->groups, band = part / s->groups;
    const int32_t plane = band / b.count, first_row = band % b.count * b.rows;
    const int32_t rows = sw_min(b.rows, s->h.out - first_row);
    sw_band_fill(&b, p, plane, first_row, rows, group, scratch);
    for (int32_t block = begin % s->blocks; block < s->blocks && begin < end; ++block, ++begin) {
      const int32_t first = group * s->group_out + block * s->block;
      sw_output_select(&j.output, p, first, sw_min(s->block, s->group_out - block * s->block));
      if (sw_is_wide(&p->weight))
        sw_narrowing_select(&j.narrowing, &j.output, first);
      j.wide = scratch + (s->depthwise ? first * 4 : 0);
      j.weight = (const int8_t *)p->weight.data +
                 (group * s->blocks + block) * s->runs * s->chunks * j.chunk_bytes;
      run_block(&j, s->depthwise, pixels, (plane * s->h.out + first_row) * s->w.out,
                rows * s->w.out);
    }
  }
}

sw_plan sw_conv_avx2_plan(const sw_conv_params *p) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const int can_split = s->block == NARROW_BLOCK && s->runs * s->chunks <= MOST_WIDE_CHUNKS;
  if (!sw_conv_is_paired(p, s) || (sw_is_wide(&p->weight) && !can_split))
    return sw_decline();
  const sw_band b = sw_band_of(p, s, 0);
  sw_plan plan = sw_work(s->batch * s->d.out * b.count * s->groups * s->blocks,
                         (int64_t)sw_elements(&p->out) * (s->taps * s->group_in + 12) *
                             p->weight.element_bytes / 28);
  plan.scratch_bytes = b.bytes;
  return b.bytes > INT32_MAX ? sw_decline() : plan;
}

/* Tiles of up to 6 rows by 16 channels: `vpmaddwd` on quantized rows for int8 weights, and fused
 * multiply-adds on weights converted as they are loaded for fp16 ones.
 * An item is one block of channels over one band of rows. */
#include "float_rows.h"
#include "floats_ymm.h"
#include "tiles.h"

#include "floats/finish.h"

typedef struct {
  __m256 bias[2], scales[2];
  const char *rows, *weight;
  const float *row_scales;
  float *out;
  int32_t row_bytes, chunks, channels, pitch;
} job;

sw_plan sw_float_conv_avx2_plan(const sw_float_conv_params *p) {
  const int32_t *packed = p->weight.shape.at;
  if (packed[4] != FLOAT_BLOCK || packed[5] != (is_quantized(p) ? 2 : 1) ||
      p->weight.element_bytes > 2 || packed[3] > 1 << 20)
    return sw_decline();
  sw_plan plan = sw_work(sw_ceil_div(pixels(p), FLOAT_BAND_ROWS) * packed[0] * packed[1],
                         (int64_t)sw_elements(&p->out) * packed[3] / 14);
  /* The band, and one row of floats before it is quantized. */
  plan.scratch_bytes = (int64_t)(sw_min(pixels(p), FLOAT_BAND_ROWS) + 2) * row_bytes(p);
  return plan;
}

SW_INLINE void tile(const job *j, int32_t first, int rows, int quantized) {
  __m256i exact[TILE_ROWS * 2];
  __m256 sums[TILE_ROWS * 2];
  const char *x[TILE_ROWS], *packed = j->weight;
  UNROLLED for (int i = 0; i < 2 * rows; ++i) exact[i] = _mm256_setzero_si256(),
                                              sums[i] = j->bias[i % 2];
  UNROLLED for (int r = 0; r < rows; ++r) x[r] = j->rows + (ptrdiff_t)(first + r) * j->row_bytes;
  ptrdiff_t offset = 0;
  do {
    sw_prefetch(packed);
    if (quantized) {
      const __m256i weight[2] = {_mm256_cvtepi8_epi16(sw_load16(packed)),
                                 _mm256_cvtepi8_epi16(sw_load16(packed + 16))};
      UNROLLED for (int r = 0; r < rows; ++r)
          sw_accumulate(exact + 2 * r, x[r] + offset, weight, 2, 0);
    } else {
      const __m256 weight[2] = {sw_weights8(packed, 0, 2), sw_weights8(packed, 8, 2)};
      UNROLLED for (int r = 0; r < rows; ++r) {
        const __m256 value = _mm256_broadcast_ss((const float *)(x[r] + offset));
        UNROLLED for (int v = 0; v < 2; ++v) sums[2 * r + v] =
            _mm256_fmadd_ps(value, weight[v], sums[2 * r + v]);
      }
    }
    packed += 32;
  } while ((offset += 4) != 4 * (ptrdiff_t)j->chunks);
  /* Without this, GCC keeps a second copy of each sum through the loop, and spills. */
  UNROLLED for (int i = 0; i < 2 * rows * quantized; ++i) __asm__("" : "+x"(exact[i]));
  UNROLLED for (int r = 0; r < rows; ++r) {
    float partial[FLOAT_BLOCK], *out = j->out + (ptrdiff_t)(first + r) * j->pitch;
    UNROLLED for (int v = 0; v < 2; ++v) {
      __m256 result = sums[2 * r + v];
      if (quantized) {
        const __m256 scale = _mm256_mul_ps(_mm256_set1_ps(j->row_scales[first + r]), j->scales[v]);
        result =
            _mm256_add_ps(_mm256_mul_ps(_mm256_cvtepi32_ps(exact[2 * r + v]), scale), j->bias[v]);
      }
      _mm256_storeu_ps((j->channels == FLOAT_BLOCK ? out : partial) + 8 * v, result);
    }
    for (int32_t c = 0; j->channels < FLOAT_BLOCK && c < j->channels; ++c)
      out[c] = partial[c];
  }
}

SW_INLINE void tiles(const job *j, int32_t count, int quantized) {
#define TILE(first, rows) tile(j, first, rows, quantized)
  SW_FOR_EACH_TILE(count, TILE);
}

static __attribute__((noinline)) void int8_tiles(const job *j, int32_t count) {
  tiles(j, count, 1);
}
static __attribute__((noinline)) void half_tiles(const job *j, int32_t count) {
  tiles(j, count, 0);
}

void sw_float_conv_avx2(const sw_float_conv_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_conv_params conv = sw_float_geometry(p);
  const sw_conv_shape s = sw_float_shape_of(&conv);
  float row_scales[FLOAT_BAND_ROWS];
  job j = {.row_scales = row_scales,
           .row_bytes = row_bytes(p),
           .chunks = s.chunks,
           .pitch = s.out_channels};
  char *band = (char *)scratch + 2 * j.row_bytes;
  j.rows = band;
  while (begin < end) {
    const int32_t group = begin / s.blocks % s.groups,
                  top = begin / s.blocks / s.groups * FLOAT_BAND_ROWS;
    const int32_t rows = sw_min(FLOAT_BAND_ROWS, pixels(p) - top);
    for (int32_t r = 0; r < rows; ++r) {
      sw_conv_gather(&conv, &s, top + r, group, is_quantized(p) ? scratch : band + r * j.row_bytes);
      if (is_quantized(p))
        row_scales[r] =
            quantize_row(scratch, s.taps * s.group_in, (int16_t *)(band + r * j.row_bytes)).scale;
    }
    for (int32_t block = begin % s.blocks; block < s.blocks && begin < end; ++block, ++begin) {
      const int32_t first = group * s.group_out + block * FLOAT_BLOCK;
      j.channels = sw_min(FLOAT_BLOCK, s.group_out - block * FLOAT_BLOCK);
      j.weight =
          (const char *)p->weight.data + (ptrdiff_t)(group * s.blocks + block) * s.chunks * 32;
      j.out = (float *)p->out.data + top * s.out_channels + first;
      load_block((const float *)p->bias.data + first, j.channels, j.bias);
      if (is_quantized(p))
        load_block((const float *)p->scales.data + first, j.channels, j.scales);
      (is_quantized(p) ? int8_tiles : half_tiles)(&j, rows);
      for (int32_t r = 0; r < rows; ++r)
        sw_float_finish(p, (top + r) * s.out_channels + first, j.channels);
    }
  }
}

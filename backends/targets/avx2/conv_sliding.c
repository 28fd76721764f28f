/* Depthwise 3x3 convolution on AVX2, which has no cheap product of bytes. It slides along each row,
 * so that a column of the input is widened once and never stored.
 *
 * `vpmaddwd` takes the nine taps in five pairs: the top two of each column, and two pairs of
 * neighbours in the bottom row. An item is one row of the result. */
#include "band.h"
#include "output.h"
#include "parts.h"

#define SLIDING_CHANNELS 16
/* A band's input should about fill the first-level cache. */
#define SLIDING_BYTES 20480
/* The fewest between output stages. */
#define SLIDING_PIXELS 64

/* Sixteen int32 lanes: channels 0 to 3 and 8 to 11, then the others, as unpacking leaves them. */
typedef struct {
  __m256i low, high;
} lanes;

typedef struct {
  lanes bias, column[3], bottom_left, bottom_right;
} filter;

/* For a block of channels. The last block overlaps the one before. */
typedef struct {
  /* As it is, and transposed, for sliding down an image that is taller than it is wide. */
  filter filters[2];
  sw_output output;
} block;

SW_INLINE lanes paired(__m256i a, __m256i b) {
  const lanes pairs = {_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)};
  return pairs;
}

static lanes as_unpacked(__m256i a, __m256i b) {
  const lanes result = {_mm256_permute2x128_si256(a, b, 0x20),
                        _mm256_permute2x128_si256(a, b, 0x31)};
  return result;
}

static void pack(const sw_filters *f, block *b) {
  sw_output *const o = &b->output;
  sw_vector bias[2];
  sw_pack_output(f, o), sw_pack_bias(f, 0, PAIRS, &bias[0]), sw_pack_bias(f, 8, PAIRS, &bias[1]);
  const lanes multiplier = as_unpacked(o->factors[0].multiplier, o->factors[1].multiplier);
  const lanes shift = as_unpacked(o->factors[0].shift, o->factors[1].shift);
  for (int v = 0; v < 4; ++v) {
    o->factors[v].multiplier = v % 2 ? multiplier.high : multiplier.low;
    o->factors[v].shift = v % 2 ? shift.high : shift.low;
  }
  o->order = _mm256_setr_epi32(0, 1, 4, 5, 2, 3, 6, 7);
  for (int is_transposed = 0; is_transposed < 2; ++is_transposed) {
    filter *const to = &b->filters[is_transposed];
    __m256i taps[3][3];
    for (int i = 0; i < 9; ++i) {
      sw_column column;
      sw_read_column(f, is_transposed ? i % 3 * 3 + i / 3 : i, &column);
      taps[i / 3][i % 3] = sw_load(&column);
    }
    for (int w = 0; w < 3; ++w)
      to->column[w] = paired(taps[0][w], taps[1][w]);
    to->bias = as_unpacked(bias[0], bias[1]);
    to->bottom_left = paired(taps[2][0], taps[2][1]);
    to->bottom_right = paired(_mm256_setzero_si256(), taps[2][2]);
  }
}

static int32_t first_channel(const sw_conv_shape *s, int32_t index) {
  return sw_min(index * SLIDING_CHANNELS, s->in_channels - SLIDING_CHANNELS);
}

int64_t SW_CACHE(const sw_conv_params *p, void *memory) {
  const sw_conv_shape s = sw_conv_shape_of(p);
  const int32_t blocks = sw_ceil_div(s.in_channels, SLIDING_CHANNELS);
  for (int32_t i = 0; memory && i < blocks; ++i) {
    const sw_filters f = sw_filters_of(p, &s, 0, first_channel(&s, i), SLIDING_CHANNELS);
    pack(&f, (block *)memory + i);
  }
  return blocks * (int64_t)sizeof(block);
}

/* In assembly so that the weights stay in memory: compilers load them all, and spill the sums. */
SW_INLINE __m256i add_product(__m256i sums, __m256i x, const __m256i *weight) {
  __m256i product;
  __asm__("vpmaddwd %2, %1, %0" : "=x"(product) : "x"(x), "m"(*weight));
  return _mm256_add_epi32(sums, product);
}

SW_INLINE lanes add_products(lanes sums, lanes x, const lanes *weight) {
  const lanes result = {add_product(sums.low, x.low, &weight->low),
                        add_product(sums.high, x.high, &weight->high)};
  return result;
}

/* Rows of `width` results, with the bytes from one pixel of the input to the next, and from one
 * row. */
typedef struct {
  int32_t width, height;
  ptrdiff_t pixel, row;
} walk;

/* What one pixel leaves for the next. */
typedef struct {
  lanes older, newer;
  __m256i bottom;
} carried;

SW_INLINE lanes top_of(const char *x, ptrdiff_t row) {
  return paired(sw_widen16((const int8_t *)x), sw_widen16((const int8_t *)x + row));
}
SW_INLINE __m256i bottom_of(const char *x, ptrdiff_t row) {
  return sw_widen16((const int8_t *)x + 2 * row);
}

/* The sums of the pixel whose last column is at `x`. At stride 1, each column ends one pixel's sum,
 * continues the next one's and starts a third. At stride 2, it ends one and starts the next. */
SW_INLINE lanes slide(const filter *f, const char *x, ptrdiff_t pixel, ptrdiff_t row, carried *c,
                      int stride) {
  /* Or compilers give each weight's address a register. */
  __asm__ volatile("" : "+r"(f));
  if (stride == 2) {
    const __m256i middle = bottom_of(x - pixel, row);
    c->older = add_products(c->newer, top_of(x - pixel, row), &f->column[1]);
    c->older = add_products(c->older, paired(c->bottom, middle), &f->bottom_left);
    c->bottom = middle;
  }
  const __m256i bottom = bottom_of(x, row);
  const lanes top = top_of(x, row), pair = paired(c->bottom, bottom);
  const lanes done =
      add_products(add_products(c->older, top, &f->column[2]), pair, &f->bottom_right);
  if (stride == 1)
    c->older = add_products(add_products(c->newer, top, &f->column[1]), pair, &f->bottom_left);
  c->newer = add_products(f->bias, top, &f->column[0]), c->bottom = bottom;
  return done;
}

SW_INLINE void slide_rows(const filter *f, walk k, const char *rows, lanes *sums, int stride) {
  for (; k.height; --k.height, rows += stride * k.row) {
    carried c = {f->bias, add_products(f->bias, top_of(rows, k.row), &f->column[0]),
                 bottom_of(rows, k.row)};
    if (stride == 1)
      slide(f, rows + k.pixel, k.pixel, k.row, &c, 1);
    const char *x = rows + 2 * k.pixel;
    for (const lanes *const end = sums + k.width; sums != end; x += stride * k.pixel)
      *sums++ = slide(f, x, k.pixel, k.row, &c, stride);
  }
}

static __attribute__((noinline)) void slide_by(int stride, const filter *f, const walk *k,
                                               const char *rows, lanes *sums) {
  if (stride == 1)
    slide_rows(f, *k, rows, sums, 1);
  else
    slide_rows(f, *k, rows, sums, 2);
}

static int32_t most_rows(const sw_conv_shape *s) {
  const int64_t row = sw_conv_reach(&s->w, s->w.out) * s->in_channels * s->h.stride;
  return sw_min(sw_max((int32_t)(SLIDING_BYTES / row), 4), s->h.out);
}

/* Scratch has a band's sums, then their places, then its input. */
static int64_t sums_bytes(const sw_conv_shape *s) {
  return 64 * ((int64_t)SLIDING_PIXELS + sw_max(s->w.out, most_rows(s)) + OUTPUT_SLACK);
}
static int64_t padded_at(const sw_conv_shape *s) {
  return sums_bytes(s) + sw_aligned(4LL * most_rows(s) * s->w.out);
}

void SW_KERNEL(const sw_conv_params *p, const void *cached, int32_t begin, int32_t end,
               void *scratch) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  const sw_range range = SW_RANGE_OF(p);
  const int32_t width = (int32_t)sw_conv_reach(&s->w, s->w.out), stride = s->h.stride,
                most = most_rows(s);
  const int32_t pixel = s->in_channels, row = width * pixel, out_row = s->w.out * pixel;
  int32_t *const places = (int32_t *)((char *)scratch + sums_bytes(s));
  char *const padded = (char *)scratch + padded_at(s);
  sw_part part = {begin, end, 0, 0};
  for (int32_t rows, placed = 0; part.row < end; part.row += rows, placed = rows) {
    rows = sw_band_rows(&part, s->h.out, most);
    sw_pad_rows(p, s, sw_input_plane(p, s, part.row / s->h.out, 0), 0, part.row % s->h.out * stride,
                (int32_t)sw_conv_reach(&s->h, rows), width, 0, padded);
    const int goes_down = rows > s->w.out;
    const walk whole =
        goes_down ? (walk){rows, s->w.out, row, pixel} : (walk){s->w.out, rows, pixel, row};
    const int32_t across = goes_down ? out_row : pixel, down = goes_down ? pixel : out_row;
    for (int32_t h = 0; rows != placed && h < whole.height; ++h)
      for (int32_t w = 0; w < whole.width; ++w)
        places[h * whole.width + w] = h * down + w * across;
    const int32_t at_once = sw_ceil_div(SLIDING_PIXELS, whole.width);
    for (int32_t i = 0; i * SLIDING_CHANNELS < pixel; ++i)
      for (int32_t h = 0; h < whole.height; h += at_once) {
        const block *const b = (const block *)cached + i;
        const walk k = {whole.width, sw_min(at_once, whole.height - h), whole.pixel, whole.row};
        const char *const x = padded + h * stride * k.row + first_channel(s, i);
        slide_by(stride, &b->filters[goes_down], &k, x, scratch);
        sw_finish(&range, &b->output, scratch, places + h * k.width, k.height * k.width,
                  (char *)p->out.data + part.row * out_row + first_channel(s, i));
      }
  }
}

sw_order SW_ORDER(const sw_conv_params *p) { return (sw_order){1, sw_conv_shape_of(p).w.out}; }

sw_plan SW_PLAN(const sw_conv_params *p) {
  const sw_conv_shape shape = sw_conv_shape_of(p), *s = &shape;
  if (!s->depthwise || !sw_is_3x3(p, s) || s->h.stride > 2 || s->in_channels < SLIDING_CHANNELS)
    return sw_decline();
  const sw_plan plan = {s->batch * s->h.out, sw_elements(&p->out),
                        padded_at(s) +
                            sw_conv_reach(&s->w, s->w.out) * s->in_channels *
                                sw_conv_reach(&s->h, most_rows(s)) +
                            BAND_SLACK};
  return plan.scratch_bytes > INT32_MAX ? sw_decline() : plan;
}

/* Pooling windows over channels-last tensors. An item is one output pixel. */
#ifndef SW_POOL_H
#define SW_POOL_H

#include "sw_math.h"
#include "sw_ops.h"

typedef struct {
  const sw_tensor *x, *out;
  const sw_ints *kernel, *stride, *padding, *dilation, *output_size;
  int32_t ceil_mode;
} sw_pool;

/* Both pooling ops name these parameters alike. */
#define SW_POOL_OF(p)                                                                              \
  {&(p)->x,       &(p)->out,      &(p)->kernel,      &(p)->stride,                                 \
   &(p)->padding, &(p)->dilation, &(p)->output_size, (p)->ceil_mode}

/* The part of one window that is inside the input. */
typedef struct {
  int32_t first;
  int32_t taps[3], pitch[3];
  int32_t inside, with_padding;
} sw_window;

/* Runs the statement that follows with `tap` at each pixel of the window. Its last move may
 * pass the end of the tensor, and so of int32. */
#define SW_FOR_EACH_TAP(window, tap)                                                               \
  for (int32_t d_ = 0; d_ < (window).taps[0]; ++d_)                                                \
    for (int32_t h_ = 0; h_ < (window).taps[1]; ++h_)                                              \
      for (ptrdiff_t w_ = 0, tap = d_ * (window).pitch[0] + h_ * (window).pitch[1];                \
           w_ < (window).taps[2]; ++w_, tap += (window).pitch[2])

static inline const char *sw_pool_shape(const sw_pool *pool, sw_ints *shape) {
  const int32_t rank = pool->kernel->count, first = pool->x->shape.count - 1 - rank;
  SW_REQUIRE(rank >= 1 && rank <= 3 && first >= 0, "the input has too few axes for the window");
  SW_REQUIRE(sw_all_from(pool->kernel, rank, 1) && sw_all_from(pool->stride, rank, 1) &&
                 sw_all_from(pool->padding, rank, 0) && sw_all_from(pool->dilation, rank, 1) &&
                 (pool->output_size->count == 0 || sw_all_from(pool->output_size, rank, 0)),
             "the window needs one valid entry for each spatial axis");
  SW_REQUIRE(sw_size_times(1, pool->kernel) > 0, "the window is too large");
  /* Vector loops run past the last channel. */
  SW_REQUIRE(sw_last_size(pool->x) <= 1 << 30, "there are too many channels");
  SW_PASS_ON(sw_check_same_type(pool->x, pool->out));
  *shape = pool->x->shape;
  for (int32_t i = 0; i < rank; ++i) {
    const int64_t size = shape->at[first + i], pad = pool->padding->at[i],
                  stride = pool->stride->at[i];
    int64_t slack = 2 * pad - (int64_t)pool->dilation->at[i] * (pool->kernel->at[i] - 1) - 1;
    if (pool->ceil_mode)
      slack = slack + stride < pad ? slack + stride - 1 : pad - 1;
    SW_REQUIRE(size > 0 && sw_size(size + slack) >= 0 && sw_size(size + 2 * pad + stride) > 0,
               "the window must fit the padded input");
    shape->at[first + i] = pool->output_size->count ? pool->output_size->at[i]
                                                    : (int32_t)(size + slack) / (int32_t)stride + 1;
    SW_REQUIRE(!pool->output_size->count || sw_size(size * shape->at[first + i]) >= 0,
               "the adaptive pool is too large");
  }
  return NULL;
}

static inline sw_plan sw_pool_plan(const sw_pool *pool, int32_t lanes) {
  const int64_t taps = sw_product(pool->kernel, 0, pool->kernel->count);
  const int64_t reads =
      pool->output_size->count ? sw_elements(pool->x) : taps * sw_elements(pool->out);
  return sw_work(sw_elements(pool->out) / sw_last_size(pool->out), reads / lanes);
}

/* Along one axis: a window's first tap inside the input, how many are, and how many with padding.
 */
typedef struct {
  int32_t start, taps, padded, gap;
} sw_extent;

static inline sw_extent sw_extent_at(const sw_pool *pool, int32_t i, int32_t size, int32_t out,
                                     int32_t index) {
  if (pool->output_size->count) {
    const int32_t start = index * size / out, taps = sw_ceil_div((index + 1) * size, out) - start;
    const sw_extent adaptive = {start, taps, taps, 1};
    return adaptive;
  }
  const int32_t start = index * pool->stride->at[i] - pool->padding->at[i];
  sw_extent e = {start, pool->kernel->at[i], pool->kernel->at[i], pool->dilation->at[i]};
  if (start >= 0 && (e.taps - 1) * e.gap < size - start)
    return e;
  const int32_t skipped = start < 0 ? sw_ceil_div(-start, e.gap) : 0;
  e.padded = sw_min(e.taps, sw_ceil_div(size + pool->padding->at[i] - start, e.gap));
  e.taps = sw_max(sw_min(e.taps, sw_ceil_div(size - start, e.gap)) - skipped, 0);
  e.start = e.taps ? start + skipped * e.gap : 0;
  return e;
}

/* `place` is the axis among the window's three, and `pitch` the elements between its pixels. */
static inline void sw_add_extent(sw_window *window, int32_t place, sw_extent e, int32_t pitch) {
  window->first += e.start * pitch;
  window->taps[place] = e.taps, window->pitch[place] = e.taps > 1 ? e.gap * pitch : 0;
  window->inside *= e.taps, window->with_padding *= e.padded;
}

/* A window over the first `axes` spatial axes, whose last has that pitch. */
static inline sw_window sw_window_over(const sw_pool *pool, int32_t axes, int32_t pitch,
                                       int32_t pixel) {
  const int32_t rank = pool->kernel->count, first = pool->x->shape.count - 1 - rank;
  sw_window window = {0, {1, 1, 1}, {0, 0, 0}, 1, 1};
  for (int32_t i = axes - 1; i >= 0; --i) {
    const int32_t size = pool->x->shape.at[first + i], out = pool->out->shape.at[first + i];
    sw_add_extent(&window, 3 - rank + i, sw_extent_at(pool, i, size, out, pixel % out), pitch);
    pixel /= out, pitch *= size;
  }
  window.first += pixel * pitch;
  return window;
}

static inline sw_window sw_window_at(const sw_pool *pool, int32_t pixel) {
  return sw_window_over(pool, pool->kernel->count, sw_last_size(pool->x), pixel);
}

/* How many pixels, from this one on, have windows that differ only in where they start. */
static inline int32_t sw_like_windows(const sw_pool *pool, int32_t pixel) {
  const int32_t last = pool->kernel->count - 1, out = sw_size_from_end(pool->out, 1);
  if (pool->output_size->count || out == 1)
    return 1;
  const int32_t stride = pool->stride->at[last], index = pixel % out;
  const int32_t start = index * stride - pool->padding->at[last];
  const int64_t room = (int64_t)sw_size_from_end(pool->x, 1) - start - 1 -
                       (int64_t)(pool->kernel->at[last] - 1) * pool->dilation->at[last];
  return start < 0 || room < 0 ? 1 : sw_min((int32_t)room / stride + 1, out - index);
}

/* The bytes from one of those windows to the next. */
static inline ptrdiff_t sw_window_step(const sw_pool *pool) {
  return (ptrdiff_t)pool->stride->at[pool->kernel->count - 1] * sw_last_size(pool->x) *
         pool->x->element_bytes;
}

/* What an average divides by: see `divisor` in ops/avg_pool.py. */
static inline int32_t sw_window_count(const sw_window *window, int32_t divisor) {
  return divisor == 0 ? window->inside : divisor == 1 ? window->with_padding : 1;
}

#endif

/* An item is one row. */
#include "functions.h"
#include "sw_ops.h"

static int32_t row_length(const sw_float_norm_params *p) {
  return sw_product(&p->x.shape, p->x.shape.count - p->axes, p->x.shape.count);
}

sw_plan SW_PLAN(const sw_float_norm_params *p) {
  return sw_work(sw_elements(&p->x) / row_length(p), 6LL * sw_elements(&p->x) / FLOAT_LANES);
}

FLOAT_INLINE floats add_distance(floats sum, floats x, float centre, int squares) {
  const floats distance = x - floats_splat(centre);
  return squares ? floats_fma(distance, distance, sum) : sum + distance;
}

/* The mean distance from `centre`, or the mean of its square. Four sums hide an add's latency. */
FLOAT_INLINE float moment(const float *x, int32_t length, float centre, int squares) {
  floats a = floats_splat(0.0f), b = a, c = a, d = a;
  int32_t left = length;
  for (; left >= 4 * FLOAT_LANES; left -= 4 * FLOAT_LANES, x += 4 * FLOAT_LANES) {
    a = add_distance(a, floats_load(x), centre, squares);
    b = add_distance(b, floats_load(x + FLOAT_LANES), centre, squares);
    c = add_distance(c, floats_load(x + 2 * FLOAT_LANES), centre, squares);
    d = add_distance(d, floats_load(x + 3 * FLOAT_LANES), centre, squares);
  }
  FLOATS_FOR_EACH(left, a = add_distance(a, floats_load_some(x + i, n, centre), centre, squares));
  return floats_total(a + b + (c + d)) / (float)length;
}

void SW_KERNEL(const sw_float_norm_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t length = row_length(p);
  const float *weight = p->weight.data, *bias = p->bias.data;
  (void)scratch;
  for (int32_t row = begin; row < end; ++row) {
    const float *x = (const float *)p->x.data + row * length;
    float *out = (float *)p->out.data + row * length;
    /* Summed about one of its values, a constant row has that very mean. */
    const float mean = p->centred ? x[0] + moment(x, length, x[0], 0) : 0.0f;
    const floats factor = floats_splat(1 / float_root(moment(x, length, mean, 1) + p->eps));
    FLOATS_FOR_EACH(length, {
      floats value = (floats_load_some(x + i, n, 0) - floats_splat(mean)) * factor;
      value = weight ? value * floats_load_some(weight + i, n, 0) : value;
      floats_store_some(out + i, bias ? value + floats_load_some(bias + i, n, 0) : value, n);
    });
  }
}

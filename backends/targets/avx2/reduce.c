/* Sums and means. Vectors run along the input's last axis: over results where it stays, and over
 * terms where it is summed. */
#include "sums.h"
#include "sw_reduce.h"

/* The results in an item. Neighbours read the same cache lines, so threads take 64 bytes of them,
 * and the last item also has what is left. */
static int32_t item_size(const sw_reduce_params *p) {
  return sw_is_summed(p, p->x.shape.count - 1) ? 1 : 64 / p->x.element_bytes;
}

static int32_t items(const sw_reduce_params *p) {
  return sw_max(sw_elements(&p->out) / item_size(p), 1);
}

sw_plan SW_PLAN(const sw_reduce_params *p) {
  const int64_t vectors = sw_elements(&p->x) * p->x.element_bytes / VECTOR_BYTES;
  const int64_t finish = item_size(p) == 1 ? 20 : 1;
  return p->kind > SW_MEAN ? sw_decline()
                           : sw_work(items(p), 2 * vectors + finish * sw_elements(&p->out));
}

static int32_t sum_rows(sw_reduction *r, sw_values x) {
  const int32_t length = r->summed.size[0], stride = r->summed.stride[0][0];
  const int32_t lanes = x.bytes == 1 ? VECTOR_BYTES : VECTOR_BYTES / 2;
  sw_lanes32 sums = {0};
  int32_t total = 0;
  SW_FOR_EACH_ROW(*r) {
    const sw_values row = {x.data + r->summed.offset[0] * x.bytes, x.bytes};
    int32_t i = 0;
    for (; stride == 1 && length - i >= lanes; i += lanes) {
      const sw_vector values = sw_load(row.data + i * x.bytes);
      const sw_vector words = x.bytes == 1 ? VEC(maddubs_epi16)(VEC(set1_epi8)(1), values) : values;
      sums += (sw_lanes32)VEC(madd_epi16)(words, VEC(set1_epi16)(1));
    }
    for (; i < length; ++i)
      total += sw_get(row, i * stride);
  }
  for (int lane = 0; lane < LANES; ++lane)
    total += sums[lane];
  return total;
}

void SW_KERNEL(const sw_reduce_params *p, int32_t begin, int32_t end, void *scratch) {
  sw_reduction r;
  sw_reduction_init(&r, p);
  sw_summing s = {{0, {1, 1, 1}, {0, 0, 0}, r.count, r.count},
                  -r.offset,
                  sw_same_factors(r.factor),
                  sw_bounds_for(p->out_zero_point, p->low, p->high, p->x.element_bytes)};
  const int is_window = r.summed.rank <= 3 && r.kept.stride[0][0] == 1;
  for (int32_t axis = 0; is_window && axis < r.summed.rank; ++axis) {
    s.window.taps[2 - axis] = r.summed.size[axis];
    s.window.pitch[2 - axis] = r.summed.stride[0][axis];
  }
  (void)scratch;
  end = end == items(p) ? sw_elements(&p->out) : end * item_size(p);
  for (int32_t at = begin * item_size(p), count; at < end; at += count) {
    sw_walk_seek(&r.kept, at);
    const sw_values x = sw_values_at(&p->x, r.kept.offset[0]), out = sw_values_at(&p->out, at);
    count = sw_walk_row(&r.kept, end - at);
    if (is_window && count * x.bytes >= LEAST_PART) {
      sw_sum_window(&s, x, out.data, count);
      continue;
    }
    for (int32_t i = 0; i < count; ++i) {
      const sw_values terms = {x.data + i * r.kept.stride[0][0] * x.bytes, x.bytes};
      sw_put(out, i, sw_reduction_finish(&r, p, sum_rows(&r, terms)));
    }
  }
}

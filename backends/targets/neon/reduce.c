/* Sums and means. Vectors run along the input's last axis: 16 results at once where it stays, and
 * 16 terms at once where it is summed. */
#include "sw_reduce.h"
#include "vectors.h"

#define LEAST_SUMMED_ROW 16

sw_plan sw_reduce_neon_plan(const sw_reduce_params *p) {
  const int32_t last = p->x.shape.count - 1;
  /* Short rows are quicker with a result in each lane. */
  const int is_short =
      p->dims.count == 1 && p->dims.at[0] == last && p->x.shape.at[last] < LEAST_SUMMED_ROW;
  if (sw_is_wide(&p->x) || p->kind > SW_MEAN || is_short || !sw_elements(&p->x))
    return sw_decline();
  return sw_work(sw_elements(&p->out), sw_elements(&p->x) / 8);
}

void sw_reduce_neon(const sw_reduce_params *p, int32_t begin, int32_t end, void *scratch) {
  sw_reduction r;
  sw_reduction_init(&r, p);
  const sw_factors factors = sw_same_factors(r.factor);
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const int32x4_t offset = vdupq_n_s32(-r.offset);
  const int8_t *const x_end = sw_end_of(&p->x);
  const int32_t rows = r.summed.size[0];
  const ptrdiff_t pitch = r.summed.stride[0][0], reach = (rows - 1) * pitch + 16;
  int8_t *out = p->out.data;
  (void)scratch;
  while (begin < end) {
    sw_walk_seek(&r.kept, begin);
    const int8_t *x = (const int8_t *)p->x.data + r.kept.offset[0];
    if (r.kept.stride[0][0] == 1) {
      const int32_t count = sw_min(sw_walk_row(&r.kept, end - begin), 16);
      int32x4_t sums[4] = {offset, offset, offset, offset};
      SW_FOR_EACH_ROW(r) {
        const int8_t *const first = x + r.summed.offset[0];
        if (x_end - first >= reach)
          sw_sum_columns(sums, first, rows, pitch, x_end, 1);
        else
          sw_sum_columns(sums, first, rows, pitch, x_end, 0);
      }
      sw_store_first(out + begin, sw_finish(sums, &factors, &bounds), count);
      begin += count;
    } else {
      int32_t sum = 0;
      SW_FOR_EACH_ROW(r) { sum += sw_sum_row(x + r.summed.offset[0], r.summed.size[0]); }
      out[begin++] = (int8_t)sw_reduction_finish(&r, p, sum);
    }
  }
}

/* Vectors run along the input's last axis: eight results at once where it stays, and 32 terms at
 * once where it is summed. */
#include "sw_reduce.h"
#include "vectors.h"

sw_plan sw_reduce_avx2_plan(const sw_reduce_params *p) {
  if (sw_is_wide(&p->x))
    return sw_decline();
  return p->kind > SW_MEAN ? sw_decline() : sw_work(sw_elements(&p->out), sw_elements(&p->x) / 8);
}

static __m256i sum_columns(sw_reduction *r, const int8_t *x) {
  __m256i sums = _mm256_setzero_si256();
  SW_FOR_EACH_ROW(*r) {
    for (int32_t i = 0; i < r->summed.size[0]; ++i)
      sums =
          _mm256_add_epi32(sums, sw_widen8(x + r->summed.offset[0] + i * r->summed.stride[0][0]));
  }
  return sums;
}

static int32_t sum_rows(sw_reduction *r, const int8_t *x) {
  const int32_t length = r->summed.size[0], stride = r->summed.stride[0][0];
  __m256i sums = _mm256_setzero_si256();
  int32_t total = 0, lanes[8];
  SW_FOR_EACH_ROW(*r) {
    const int8_t *row = x + r->summed.offset[0];
    int32_t i = 0;
    for (; stride == 1 && length - i >= 32; i += 32) {
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), sw_load32(row + i));
      sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    for (; i < length; ++i)
      total += row[i * stride];
  }
  sw_store32(lanes, sums);
  for (int lane = 0; lane < 8; ++lane)
    total += lanes[lane];
  return total;
}

void sw_reduce_avx2(const sw_reduce_params *p, int32_t begin, int32_t end, void *scratch) {
  sw_reduction r;
  sw_reduction_init(&r, p);
  const sw_factors factors = sw_same_factors(r.factor);
  const sw_bounds bounds = sw_bounds_of(p->out_zero_point, p->low, p->high);
  const __m256i offset = _mm256_set1_epi32(r.offset);
  int8_t *out = p->out.data;
  (void)scratch;
  while (begin < end) {
    sw_walk_seek(&r.kept, begin);
    const int8_t *x = (const int8_t *)p->x.data + r.kept.offset[0];
    if (r.kept.stride[0][0] == 1 && sw_walk_row(&r.kept, end - begin) >= 8) {
      sw_store_narrow(out + begin,
                      sw_rescale_lanes(_mm256_sub_epi32(sum_columns(&r, x), offset), &factors),
                      &bounds, 1);
      begin += 8;
    } else {
      out[begin++] = (int8_t)sw_reduction_finish(&r, p, sum_rows(&r, x));
    }
  }
}

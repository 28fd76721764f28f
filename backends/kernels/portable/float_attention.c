/* An item is one query. It reads keys and values in place, so it runs where a packed head would not
 * fit. */
#include "floats/portable.h"

#include "floats/heads.h"
#include "floats/scores.h"

/* The product of the first `count` sizes, none of them negative, or -1 if it does not fit. */
static int32_t volume(const sw_ints *sizes, int32_t count) {
  int32_t product = 1;
  for (int32_t axis = 0; axis < count && product >= 0; ++axis)
    product = sw_size((int64_t)product * sizes->at[axis]);
  return product;
}

static const char *check_view(const sw_tensor *x, const sw_ints *sizes, const sw_ints *strides,
                              int32_t offset, int32_t heads, int32_t rows, int32_t depth) {
  const int32_t rank = sizes->count;
  SW_REQUIRE(rank >= 1 && sw_all_from(sizes, rank, 0) && sw_all_from(strides, rank, 0) &&
                 volume(sizes, rank - 1) == heads && sizes->at[rank - 1] == rows,
             "each operand's view must have the scores' heads and rows");
  int64_t end = (int64_t)offset + depth;
  for (int32_t axis = 0; axis < rank && end <= INT32_MAX; ++axis)
    end += (int64_t)sw_max(sizes->at[axis] - 1, 0) * strides->at[axis];
  SW_REQUIRE(!heads || !rows || (offset >= 0 && end <= sw_elements(x)),
             "a view reaches outside its operand");
  return NULL;
}
#define CHECK_VIEW(x, rows, depth)                                                                 \
  SW_PASS_ON(check_view(&p->x, &p->x##_sizes, &p->x##_strides, p->x##_offset, heads, rows, depth))

const char *sw_float_attention_check(const sw_float_attention_params *p, sw_ints *shape) {
  const int32_t rank = p->scores.count;
  const sw_tensor scores = {NULL, p->scores, 4, 0};
  SW_REQUIRE(rank >= 2 && sw_all_from(&p->scores, rank, 0) && volume(&p->scores, rank - 1) >= 0,
             "the scores need two axes, and fewer than 2^31 rows");
  SW_REQUIRE(p->depth >= 1 && p->value_depth >= 1 && p->most_keys <= 1 << 28 &&
                 p->scores.at[rank - 1] <= p->most_keys,
             "the depths must be positive, and the keys at most most_keys and 2^28");
  SW_REQUIRE(p->query_axis >= 0 && p->query_axis <= rank - 2, "query_axis is out of range");
  const int32_t heads = volume(&p->scores, rank - 2), queries = p->scores.at[rank - 2];
  CHECK_VIEW(query, queries, p->depth);
  CHECK_VIEW(key, p->scores.at[rank - 1], p->depth);
  CHECK_VIEW(value, p->scores.at[rank - 1], p->value_depth);
  *shape = p->scores;
  for (int32_t axis = rank - 2; axis > p->query_axis; --axis)
    shape->at[axis] = shape->at[axis - 1];
  shape->at[p->query_axis] = queries, shape->at[rank - 1] = p->value_depth;
  return sw_check_mask(&scores, &p->mask);
}

sw_plan sw_float_attention_portable_plan(const sw_float_attention_params *p) {
  const int32_t queries = sw_elements(&p->out) / p->value_depth;
  const int64_t keys = p->scores.at[p->scores.count - 1];
  sw_plan plan = sw_work(queries, queries * keys * ((int64_t)p->depth + p->value_depth + 12));
  plan.scratch_bytes = 4 * keys;
  return plan;
}

/* In several sums, which a compiler may keep in one vector. */
static float dot(const float *a, const float *b, int32_t count) {
  float sums[4] = {0, 0, 0, 0};
  for (; count >= 4; count -= 4, a += 4, b += 4)
    for (int i = 0; i < 4; ++i)
      sums[i] += a[i] * b[i];
  for (; count; --count)
    sums[0] += *a++ * *b++;
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void sw_float_attention_portable(const sw_float_attention_params *p, int32_t begin, int32_t end,
                                 void *scratch) {
  const sw_tensor scores = {NULL, p->scores, 4, 0};
  const int32_t queries = sw_size_from_end(&scores, 1), width = p->value_depth;
  float *const weights = scratch;
  for (int32_t item = begin; item < end; ++item) {
    const int32_t head = item / queries, row = item % queries;
    float *const out = result_of(p, head, row);
    memset(out, 0, sizeof(float) * (size_t)width);
    if (!sw_last_size(&scores))
      continue;
    const sw_mask_row mask = sw_mask_row_at(&scores, &p->mask, p->causal, item);
    const float *const query = HEAD_OF(query) + row * PITCH_OF(query);
    const float *const keys = HEAD_OF(key), *const values = HEAD_OF(value);
    for (int32_t k = 0; k < mask.visible; ++k)
      weights[k] = dot(query, keys + k * PITCH_OF(key), p->depth);
    const float best = mask_scores(weights, weights, p->scale, mask);
    const float factor = weigh_scores(weights, mask.visible, mask.visible, best);
    for (int32_t k = 0; k < mask.visible; ++k) {
      const float weight = weights[k], *const value = values + k * PITCH_OF(value);
      for (int32_t i = 0; i < width; ++i)
        out[i] += weight * value[i];
    }
    scale_row(out, out, width, factor);
  }
}

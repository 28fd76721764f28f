/* An item is one index. */
#include "sw_float.h"
#include "sw_indices.h"
#include "sw_ops.h"

const char *sw_float_embedding_check(const sw_float_embedding_params *p, sw_ints *shape) {
  SW_PASS_ON(sw_lookup_shape(&p->x, &p->weight, shape));
  SW_REQUIRE(!p->scales.data || sw_elements(&p->scales) == p->weight.shape.at[0],
             "there must be one scale for each row");
  return NULL;
}

sw_plan sw_float_embedding_portable_plan(const sw_float_embedding_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->out));
}

void sw_float_embedding_portable(const sw_float_embedding_params *p, int32_t begin, int32_t end,
                                 void *scratch) {
  const sw_tensor weight = p->weight;
  const int32_t width = weight.shape.at[1];
  (void)scratch;
  for (int32_t item = begin; item < end; ++item) {
    const int32_t row = (int32_t)sw_index(&p->x, item);
    const float scale = p->scales.data ? ((const float *)p->scales.data)[row] : 1.0f;
    float *out = (float *)p->out.data + item * width;
    for (int32_t i = 0; i < width; ++i)
      out[i] = sw_weight(&weight, row * width + i) * scale;
  }
}

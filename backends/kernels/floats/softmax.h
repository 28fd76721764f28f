/* An item is one row. */
#include "scores.h"
#include "sw_ops.h"

sw_plan SW_PLAN(const sw_float_softmax_params *p) {
  return sw_work(sw_elements(&p->x) / sw_last_size(&p->x), 12LL * sw_elements(&p->x) / FLOAT_LANES);
}

void SW_KERNEL(const sw_float_softmax_params *p, int32_t begin, int32_t end, void *scratch) {
  const int32_t length = sw_last_size(&p->x);
  (void)scratch;
  for (int32_t row = begin; row < end; ++row) {
    const sw_mask_row mask = sw_mask_row_at(&p->x, &p->mask, p->causal, row);
    float *out = (float *)p->out.data + row * length;
    const float best = mask_scores((const float *)p->x.data + row * length, out, p->scale, mask);
    scale_row(out, out, mask.visible, weigh_scores(out, mask.visible, length, best));
  }
}

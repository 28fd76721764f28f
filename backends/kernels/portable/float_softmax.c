/* An item is one row. */
#include "sw_float_softmax.h"

const char *sw_float_softmax_check(const sw_float_softmax_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  return sw_check_mask(&p->x, &p->mask);
}

sw_plan sw_float_softmax_portable_plan(const sw_float_softmax_params *p) {
  return sw_work(sw_elements(&p->x) / sw_last_size(&p->x), 8LL * sw_elements(&p->x));
}

void sw_float_softmax_portable(const sw_float_softmax_params *p, int32_t begin, int32_t end,
                               void *scratch) {
  (void)scratch;
  sw_float_softmax_rows(p, begin, end);
}

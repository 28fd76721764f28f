#include "sw_ops.h"

const char *sw_table_check(const sw_table_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_REQUIRE(sw_elements(&p->entries) == 256, "the table must have 256 entries");
  return NULL;
}

sw_plan sw_table_portable_plan(const sw_table_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->x));
}

void sw_table_portable(const sw_table_params *p, int32_t begin, int32_t end, void *scratch) {
  const int8_t *x = p->x.data, *at_zero = (const int8_t *)p->entries.data - INT8_MIN;
  int8_t *out = p->out.data;
  (void)scratch;
  for (int32_t i = begin; i < end; ++i)
    out[i] = at_zero[x[i]];
}

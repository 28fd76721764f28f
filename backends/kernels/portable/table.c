#include "sw_math.h"
#include "sw_ops.h"

/* Of an int16 table: its entries are 2^spacing inputs apart. */
static int32_t spacing(const sw_table_params *p) {
  int32_t bits = 0;
  while (bits < 14 && (65536 >> bits) >= sw_elements(&p->entries))
    ++bits;
  return bits;
}

const char *sw_table_check(const sw_table_params *p, sw_ints *shape) {
  *shape = p->x.shape;
  SW_REQUIRE(sw_elements(&p->entries) == (sw_is_wide(&p->x) ? (65536 >> spacing(p)) + 1 : 256),
             "the table must have 256 entries, or for int16 one more than a power of two");
  SW_PASS_ON(sw_check_same_type(&p->x, &p->entries));
  return sw_check_same_type(&p->x, &p->out);
}

sw_plan sw_table_portable_plan(const sw_table_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->x));
}

void sw_table_portable(const sw_table_params *p, int32_t begin, int32_t end, void *scratch) {
  const int8_t *x = p->x.data, *at_zero = (const int8_t *)p->entries.data - INT8_MIN;
  int8_t *out = p->out.data;
  (void)scratch;
  if (sw_is_wide(&p->x)) {
    for (int32_t i = begin, bits = spacing(p); i < end; ++i)
      ((int16_t *)p->out.data)[i] =
          (int16_t)sw_interpolate(p->entries.data, bits, ((const int16_t *)p->x.data)[i]);
    return;
  }
  for (int32_t i = begin; i < end; ++i)
    out[i] = at_zero[x[i]];
}

/* Tables of int8. An item is an element. */
#include "sw_ops.h"
#include "vectors.h"

#if LANES == 16
#include "look_up_zmm.h"
#else
#include "look_up_ymm.h"
#endif

sw_plan SW_PLAN(const sw_table_params *p) {
  if (sw_is_wide(&p->x))
    return sw_decline();
  return sw_work(sw_elements(&p->x), sw_elements(&p->x) / VECTOR_BYTES * LOOK_UP_CYCLES);
}

void SW_KERNEL(const sw_table_params *p, int32_t begin, int32_t end, void *scratch) {
  if (end - begin < VECTOR_BYTES) {
    sw_table_portable(p, begin, end, scratch);
    return;
  }
  const int8_t *x = p->x.data;
  int8_t *out = p->out.data;
  sw_byte_table table;
  sw_load_table(&table, p->entries.data);
  /* The last vector overlaps the one before. It is read first, since `out` may be `x`. */
  const ptrdiff_t last = end - VECTOR_BYTES;
  const sw_vector tail = sw_load(x + last);
  for (ptrdiff_t i = begin; i < last; i += VECTOR_BYTES)
    sw_store(out + i, sw_look_up(&table, sw_load(x + i)));
  sw_store(out + last, sw_look_up(&table, tail));
}

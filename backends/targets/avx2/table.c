/* An item is an element. */
#include "sw_ops.h"
#include "vectors.h"

#include "interpolate.h"
#if LANES == 16
#include "look_up_zmm.h"
#else
#include "look_up_ymm.h"
#endif

sw_plan SW_PLAN(const sw_table_params *p) {
  const int64_t count = sw_elements(&p->x);
  return sw_work((int32_t)count, sw_is_wide(&p->x) ? count * INTERPOLATE_CYCLES / INTERPOLATED
                                                   : count * LOOK_UP_CYCLES / VECTOR_BYTES);
}

/* The last vector overlaps the one before. It is read first, since `out` may be `x`. */
static void look_up(int8_t *out, const int8_t *x, const int8_t *entries, int32_t count) {
  const ptrdiff_t last = count - VECTOR_BYTES;
  const sw_vector tail = sw_load(x + last);
  sw_byte_table table;
  sw_load_table(&table, entries);
  for (ptrdiff_t i = 0; i < last; i += VECTOR_BYTES)
    sw_store(out + i, sw_look_up(&table, sw_load(x + i)));
  sw_store(out + last, sw_look_up(&table, tail));
}

void SW_KERNEL(const sw_table_params *p, int32_t begin, int32_t end, void *scratch) {
  if (!sw_is_wide(&p->x) && end - begin >= VECTOR_BYTES) {
    look_up((int8_t *)p->out.data + begin, (int8_t *)p->x.data + begin, p->entries.data,
            end - begin);
    return;
  }
  const int32_t bits = sw_table_spacing(&p->entries);
  for (int32_t count; sw_is_wide(&p->x) && end - begin >= INTERPOLATED; begin += count) {
    count = sw_min(end - begin, INDICES_AHEAD) & -INTERPOLATED;
    sw_interpolate((int16_t *)p->out.data + begin, (int16_t *)p->x.data + begin, p->entries.data,
                   bits, count);
  }
  sw_table_portable(p, begin, end, scratch);
}

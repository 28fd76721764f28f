#include "sw_ops.h"
#include "vectors.h"

sw_plan SW_PLAN(const sw_dequantize_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->x) / 6);
}

void SW_KERNEL(const sw_dequantize_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_vector zero_point = sw_splat(p->zero_point);
  const int is_wide = sw_is_wide(&p->x);
  const char *x = p->x.data;
  float scale = p->scale, *out = p->out.data;
  for (; end - begin >= LANES; begin += LANES) {
    const sw_vector values = is_wide ? sw_widen_words(x + 2 * begin) : sw_widen_to_32(x + begin);
    VEC(storeu_ps)(out + begin, VEC(cvtepi32_ps)(VEC(sub_epi32)(values, zero_point)) * scale);
  }
  sw_dequantize_portable(p, begin, end, scratch);
}

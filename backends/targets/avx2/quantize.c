#include "sw_ops.h"
#include "vectors.h"

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

SW_INLINE sw_vector steps(const float *x, float reciprocal) {
  const floats scaled = (floats)VEC(loadu_ps)(x) * reciprocal;
  const floats no_nan = (floats)((sw_lanes32)scaled & (scaled == scaled));
  /* What is too negative to convert becomes the least int32, which saturates as it should. */
  return VEC(cvtps_epi32)(VEC(min_ps)(no_nan, VEC(set1_ps)(512.0f)));
}

sw_plan SW_PLAN(const sw_quantize_params *p) {
  if (sw_is_wide(&p->out))
    return sw_decline();
  return sw_work(sw_elements(&p->x), 2 * (sw_elements(&p->x) / LANES));
}

void SW_KERNEL(const sw_quantize_params *p, int32_t begin, int32_t end, void *scratch) {
  const sw_bounds bounds = sw_bounds_of(p->zero_point, p->low, p->high);
  const float reciprocal = p->reciprocal, *x = p->x.data;
  int8_t *out = p->out.data;
  const int32_t first = begin;
#define STEPS(at) steps(x + (at), reciprocal)
  SW_NARROW_LOOP(begin, end, out, STEPS, &bounds, 0);
  /* The last vector overlaps the one before. */
  if (begin == first)
    sw_quantize_portable(p, begin, end, scratch);
  else if (begin < end)
    sw_store_narrow(out + end - LANES, STEPS(end - LANES), &bounds, 0);
}

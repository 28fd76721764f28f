/* An item is an element. The last vector overlaps the one before. */
#include "results.h"
#include "sw_ops.h"

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));

SW_INLINE sw_vector steps(const float *x, float reciprocal, int is_careful) {
  const floats scaled = (floats)VEC(loadu_ps)(x) * reciprocal;
  const floats no_nan = (floats)((sw_lanes32)scaled & (scaled == scaled));
  /* What is too negative to convert becomes the least int32, which saturates as it should. */
  return VEC(cvtps_epi32)(is_careful ? (floats)VEC(min_ps)(no_nan, VEC(set1_ps)(65536.0f))
                                     : scaled);
}

/* Without care, NaN and what is too large become the least int32 too. It returns whether any did.
 */
SW_INLINE int convert(const sw_quantize_params *p, int32_t begin, int32_t end, int bytes,
                      int is_careful) {
  const sw_bounds bounds = sw_bounds_for(p->zero_point, p->low, p->high, bytes);
  const float reciprocal = p->reciprocal, *x = p->x.data;
  const ptrdiff_t last = end - VECTOR_BYTES / bytes;
  char *out = p->out.data;
  sw_vector least = sw_splat(0), v[4];
  for (ptrdiff_t next = begin; next < end; next += VECTOR_BYTES / bytes) {
    const ptrdiff_t at = next < last ? next : last;
    UNROLLED for (int i = 0; i < 4 / bytes; ++i) {
      v[i] = steps(x + at + i * LANES, reciprocal, is_careful);
      least = VEC(min_epi32)(least, v[i]);
    }
    const sw_vector packed = sw_pack(v, &bounds, bytes);
    sw_store(out + at * bytes,
             bytes == 1 ? sw_permute(packed, sw_packed_order()) : sw_join_2(packed));
  }
  return sw_any((sw_vector)((sw_lanes32)least == INT32_MIN));
}

SW_INLINE void quantize(const sw_quantize_params *p, int32_t begin, int32_t end, int bytes) {
  if (convert(p, begin, end, bytes, 0))
    convert(p, begin, end, bytes, 1);
}

/* The cost is far below its cycles, so that threads start at a megabyte of floats. Fewer are still
 * in the caller's cache, and another core takes longer to fetch them than this one to convert. */
sw_plan SW_PLAN(const sw_quantize_params *p) {
  return sw_work(sw_elements(&p->x), sw_elements(&p->x) / 64);
}

void SW_KERNEL(const sw_quantize_params *p, int32_t begin, int32_t end, void *scratch) {
  if ((end - begin) * p->out.element_bytes < VECTOR_BYTES)
    sw_quantize_portable(p, begin, end, scratch);
  else if (sw_is_wide(&p->out))
    quantize(p, begin, end, 2);
  else
    quantize(p, begin, end, 1);
}

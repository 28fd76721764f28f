/* A vector of int8 or int16 results from vectors of int32. Unpacking and packing both work within
 * each 128 bits, so values that were unpacked come back in order. */
#ifndef SW_X86_RESULTS_H
#define SW_X86_RESULTS_H

#include "vectors.h"

/* For values of `bytes` bytes. */
SW_INLINE sw_bounds sw_bounds_for(int32_t zero_point, int32_t low, int32_t high, int bytes) {
  const sw_bounds wide = {sw_splat(0), VEC(set1_epi16)((int16_t)low),
                          VEC(set1_epi16)((int16_t)high)};
  return bytes == 1 ? sw_bounds_of(zero_point, low, high) : wide;
}

/* Of four vectors for int8, and two for int16. */
SW_INLINE sw_vector sw_pack(const sw_vector *v, const sw_bounds *bounds, int bytes) {
  if (bytes == 1)
    return sw_pack_4(v[0], v[1], v[2], v[3], bounds);
  return VEC(min_epi16)(VEC(max_epi16)(VEC(packs_epi32)(v[0], v[1]), bounds->low), bounds->high);
}

SW_INLINE sw_vector sw_rescale_and_pack(sw_vector *v, const sw_factors *factors,
                                        const sw_bounds *bounds, int bytes) {
  UNROLLED for (int i = 0; i < 4 / bytes; ++i) v[i] = sw_rescale_lanes(v[i], factors);
  const sw_vector packed = sw_pack(v, bounds, bytes);
  return bytes == 1 ? sw_mend_order(packed)
                    : sw_shuffle_bytes(packed, 0x0706030205040100, 0x0F0E0B0A0D0C0908);
}

#endif

/* AVX-VNNI. without_vnni.h describes the products. */
#include "ymm.h"

#define OF_SET(name) name##_avx_vnni
#define HAS_VNNI 1
#define PANEL_VECTORS 2

SW_INLINE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm256_dpwssd_avx_epi32(sums, x, weight);
}

SW_INLINE sw_vector sw_dot_quads(sw_vector sums, sw_vector unsigned_bytes, sw_vector signed_bytes) {
  return _mm256_dpbusd_avx_epi32(sums, unsigned_bytes, signed_bytes);
}

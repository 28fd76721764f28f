/* AVX-512 with VNNI. without_vnni.h describes the products. */
#include "zmm.h"

#define OF_SET(name) name##_avx512_vnni
#define HAS_VNNI 1
#define PANEL_VECTORS 4

SW_INLINE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm512_dpwssd_epi32(sums, x, weight);
}

SW_INLINE sw_vector sw_dot_quads(sw_vector sums, sw_vector unsigned_bytes, sw_vector signed_bytes) {
  return _mm512_dpbusd_epi32(sums, unsigned_bytes, signed_bytes);
}

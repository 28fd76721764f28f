/* The primitives of panel.h for AVX-512 with VNNI. */
#define SW_DOTS sw_conv_avx512_vnni
#define SW_DOTS_PLAN sw_conv_avx512_vnni_plan

#if __has_include(<avx512vnniintrin.h>) && !defined(SW_OLD_ASSEMBLER)
#define SW_SET __attribute__((target("avx512f,avx512bw,avx512vnni")))
#define SW_PRIMITIVE SW_INLINE SW_SET
#include "zmm.h"

#define SW_HAS_QUADS
SW_PRIMITIVE sw_vector sw_dot_quads(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm512_dpbusd_epi32(sums, x, weight);
}

SW_PRIMITIVE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm512_dpwssd_epi32(sums, x, weight);
}
#endif

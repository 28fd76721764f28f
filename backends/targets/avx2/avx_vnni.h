/* The primitives of panel.h for AVX-VNNI. */
#define SW_DOTS sw_conv_avx_vnni
#define SW_DOTS_PLAN sw_conv_avx_vnni_plan

#if __has_include(<avxvnniintrin.h>) && !defined(SW_OLD_ASSEMBLER)
#define SW_SET __attribute__((target("avxvnni")))
#define SW_PRIMITIVE SW_INLINE SW_SET
#include "ymm.h"

#define SW_HAS_QUADS
SW_PRIMITIVE sw_vector sw_dot_quads(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm256_dpbusd_avx_epi32(sums, x, weight);
}

SW_PRIMITIVE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm256_dpwssd_avx_epi32(sums, x, weight);
}
#endif

/* The primitives of panel.h for AVX-512 without VNNI. */
#define SW_DOTS sw_conv_avx512
#define SW_DOTS_PLAN sw_conv_avx512_plan

#if __has_include(<avx512bwintrin.h>) && !defined(SW_OLD_ASSEMBLER)
#define SW_SET __attribute__((target("avx512f,avx512bw")))
#define SW_PRIMITIVE SW_INLINE SW_SET
#include "zmm.h"

SW_PRIMITIVE sw_vector sw_dot_pairs(sw_vector sums, sw_vector x, sw_vector weight) {
  return _mm512_add_epi32(sums, _mm512_madd_epi16(x, weight));
}
#endif

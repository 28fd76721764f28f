/* The vectors of panel.h, at 512 bits. ymm.h describes them. */
#include "conv.h"
#include "vectors.h"

#define LANES 16
#define PANEL ZMM_PANEL
typedef __m512i sw_vector;

SW_PRIMITIVE sw_vector sw_load(const void *data) { return _mm512_loadu_si512(data); }
SW_PRIMITIVE void sw_store(void *data, sw_vector value) { _mm512_storeu_si512(data, value); }
SW_PRIMITIVE sw_vector sw_splat(int32_t value) { return _mm512_set1_epi32(value); }
SW_PRIMITIVE sw_vector sw_subtract(sw_vector a, sw_vector b) { return _mm512_sub_epi32(a, b); }

SW_PRIMITIVE sw_vector sw_pairs(const int8_t *chunk) {
  return _mm512_cvtepi8_epi16(sw_load32(chunk));
}

SW_PRIMITIVE sw_vector sw_quads(const int8_t *first, const int8_t *second) {
  static const int16_t order[32] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                    8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  return _mm512_permutexvar_epi16(
      sw_load(order),
      _mm512_inserti64x4(_mm512_castsi256_si512(sw_load32(first)), sw_load32(second), 1));
}

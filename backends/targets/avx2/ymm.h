/* The vectors of panel.h, at 256 bits. */
#include "conv.h"
#include "vectors.h"

#define LANES 8
#define PANEL YMM_PANEL
typedef __m256i sw_vector;

SW_PRIMITIVE sw_vector sw_load(const void *data) { return sw_load32(data); }
SW_PRIMITIVE void sw_store(void *data, sw_vector value) { sw_store32(data, value); }
SW_PRIMITIVE sw_vector sw_splat(int32_t value) { return _mm256_set1_epi32(value); }
SW_PRIMITIVE sw_vector sw_subtract(sw_vector a, sw_vector b) { return _mm256_sub_epi32(a, b); }

/* A chunk of packed weights, with each lane's pair as int16. */
SW_PRIMITIVE sw_vector sw_pairs(const int8_t *chunk) { return sw_widen16(chunk); }

/* Two chunks, with each lane's two pairs side by side. */
SW_PRIMITIVE sw_vector sw_quads(const int8_t *first, const int8_t *second) {
  return _mm256_or_si256(_mm256_cvtepu16_epi32(sw_load16(first)),
                         _mm256_slli_epi32(_mm256_cvtepu16_epi32(sw_load16(second)), 16));
}

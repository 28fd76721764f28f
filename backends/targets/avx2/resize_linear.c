/* Eight channels in a vector of int32. */
#include "pieces.h"
#include "sw_hints.h"
#include "sw_resize.h"

enum { MANY_LANES = 8, FEW_LANES = 3, WEIGHT_SHIFT = 0 };

/* `near` has the half that rounds. */
typedef struct {
  __m256i near, gap;
} blends;
/* The upper row's and the lower's, as a pair of int16. */
typedef int32_t row_weights;

SW_INLINE row_weights weigh_rows(int32_t weight) {
  return weight << 16 | (SW_WHOLE_WEIGHT - weight);
}

SW_INLINE blends advance(blends x, const uint8_t *top, const uint8_t *bottom, row_weights weights,
                         int is_many, int32_t lanes, int32_t bytes) {
  const __m256i pairs =
      bytes == 1 ? _mm256_cvtepi8_epi16(_mm_unpacklo_epi8(sw_load8(top), sw_load8(bottom)))
                 : _mm256_set_m128i(_mm_unpackhi_epi16(sw_load16(top), sw_load16(bottom)),
                                    _mm_unpacklo_epi16(sw_load16(top), sw_load16(bottom)));
  const __m256i far = _mm256_add_epi32(_mm256_madd_epi16(pairs, _mm256_set1_epi32(weights)),
                                       _mm256_set1_epi32(SW_WHOLE_WEIGHT / 2));
  (void)is_many, (void)lanes;
  x.near = _mm256_add_epi32(x.near, x.gap);
  x.gap = _mm256_sub_epi32(far, x.near);
  return x;
}

SW_INLINE __m256i whole(__m256i x) { return _mm256_srai_epi32(x, SW_WEIGHT_BITS); }

SW_INLINE void emit(uint8_t *to, blends x, int32_t weight, int is_many, int32_t lanes,
                    int32_t bytes) {
  const __m256i w = _mm256_set1_epi32(weight);
  const __m256i fraction = x.gap & _mm256_set1_epi32(SW_WHOLE_WEIGHT - 1);
  /* For int16 the product would overflow, so it is taken in two parts. */
  const __m256i share = bytes == 1 ? whole(_mm256_mullo_epi32(x.gap, w))
                                   : _mm256_add_epi32(_mm256_mullo_epi32(whole(x.gap), w),
                                                      whole(_mm256_madd_epi16(fraction, w)));
  const __m256i y = whole(_mm256_add_epi32(x.near, share));
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(y), _mm256_extracti128_si256(y, 1));
  (void)is_many, (void)lanes;
  if (bytes == 1)
    sw_store8(to, _mm_packs_epi16(words, words));
  else
    sw_store16(to, words);
}

#define HAS_SCALAR_WALK
#include "sw_resize_linear.h"

sw_plan sw_resize_linear_avx2_plan(const sw_resize_params *p) {
  return sw_resize_plan(p, p->mode >= SW_LINEAR);
}

void sw_resize_linear_avx2(const sw_resize_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)scratch;
  sw_resize_linear(p, begin, end);
}

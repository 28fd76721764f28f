/* Tables of int16. An entry and the next are one 32-bit load, and one `vpmaddwd` blends them. The
 * loads are plain ones, since many CPUs run a gather as microcode. */
enum { INTERPOLATED = 16, INTERPOLATE_CYCLES = 18, INDICES_AHEAD = 256 };

/* For the values that unpacking takes from each 128 bits: four from `indices`, and four 8 later. */
SW_INLINE __m256i sw_load_pairs(const int16_t *middle, const int16_t *indices) {
  int32_t pairs[8];
  UNROLLED for (int i = 0; i < 8; ++i) memcpy(pairs + i, middle + indices[i + (i & 4)], 4);
#define SW_BLEND(a, b, mask) _mm256_blend_epi32(a, b, mask)
#define SW_TWO(i) SW_BLEND(_mm256_set1_epi32(pairs[i]), _mm256_set1_epi32(pairs[i + 1]), 0xAA)
  return SW_BLEND(SW_BLEND(SW_TWO(0), SW_TWO(2), 0xCC), SW_BLEND(SW_TWO(4), SW_TWO(6), 0xCC), 0xF0);
}

/* Entries are 2^bits inputs apart. `count` is a multiple of INTERPOLATED, up to INDICES_AHEAD. */
static void sw_interpolate(int16_t *out, const int16_t *x, const int16_t *entries, int32_t bits,
                           int32_t count) {
  const int16_t *const middle = entries + (32768 >> bits);
  const __m256i whole = _mm256_set1_epi16((int16_t)(1 << bits));
  const __m256i mask = _mm256_set1_epi16((int16_t)((1 << bits) - 1));
  const __m256i half = _mm256_set1_epi32(1 << bits >> 1), shift = _mm256_set1_epi32(bits);
  int16_t indices[INDICES_AHEAD];
  for (ptrdiff_t i = 0; i < count; i += INTERPOLATED)
    sw_store32(indices + i, _mm256_srai_epi16(sw_load32(x + i), bits));
  for (ptrdiff_t i = 0; i < count; i += INTERPOLATED) {
    const __m256i far = sw_load32(x + i) & mask, near = _mm256_sub_epi16(whole, far);
    __m256i y[] = {_mm256_unpacklo_epi16(near, far), _mm256_unpackhi_epi16(near, far)};
    UNROLLED for (int j = 0; j < 2; ++j) {
      const __m256i blend = _mm256_madd_epi16(sw_load_pairs(middle, indices + i + 4 * j), y[j]);
      y[j] = _mm256_srav_epi32(_mm256_add_epi32(blend, half), shift);
    }
    sw_store32(out + i, _mm256_packs_epi32(y[0], y[1]));
  }
}

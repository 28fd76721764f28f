/* Looks up bytes as pairs, with `vpermi2w`, since not every AVX-512 can permute single bytes. */
#define LOOK_UP_CYCLES 10

typedef struct {
  __m512i parts[4];
} sw_byte_table;

SW_INLINE void sw_load_table(sw_byte_table *table, const int8_t *entries) {
  UNROLLED for (int i = 0; i < 4; ++i) table->parts[i] = sw_load(entries + 64 * i);
}

/* For the input in the upper byte of each int16: the pair that has its entry. */
SW_INLINE __m512i sw_look_up_pairs(const sw_byte_table *table, __m512i x) {
  const __m512i index = _mm512_srli_epi16(x, 9);
  return _mm512_mask_blend_epi16(
      _mm512_movepi16_mask(x), _mm512_permutex2var_epi16(table->parts[2], index, table->parts[3]),
      _mm512_permutex2var_epi16(table->parts[0], index, table->parts[1]));
}

SW_INLINE __m512i sw_look_up(const sw_byte_table *table, __m512i x) {
  const __m512i even = sw_look_up_pairs(table, _mm512_slli_epi16(x, 8));
  const __m512i odd = sw_look_up_pairs(table, x);
  const __m512i places =
      (x & _mm512_set1_epi8(1)) | _mm512_set4_epi32(0x0E0E0C0C, 0x0A0A0808, 0x06060404, 0x02020000);
  return _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(even, places), 0xAAAAAAAAAAAAAAAA, odd,
                                  places);
}

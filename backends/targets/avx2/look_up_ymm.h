/* Looks up bytes with sixteen shuffles. A shuffle gives zero for a negative index, so an index that
 * falls by 16 each time meets every part up to its own. Each part is kept XORed with the one
 * before, and so all but the last of those cancel. */
#define LOOK_UP_CYCLES 14

/* For negative inputs, and then for the others. */
typedef struct {
  __m256i parts[2][8];
} sw_byte_table;

SW_INLINE void sw_load_table(sw_byte_table *table, const int8_t *entries) {
  UNROLLED for (int half = 0; half < 2; ++half) {
    UNROLLED for (int i = 0; i < 8; ++i) {
      const int8_t *const part = entries + 128 * half + 16 * i;
      table->parts[half][i] = _mm256_broadcastsi128_si256(sw_load16(part));
      if (i)
        table->parts[half][i] ^= _mm256_broadcastsi128_si256(sw_load16(part - 16));
    }
  }
}

SW_INLINE __m256i sw_look_up(const sw_byte_table *table, __m256i x) {
  __m256i index = x & _mm256_set1_epi8(INT8_MAX), negative = sw_splat(0), other = sw_splat(0);
  UNROLLED for (int i = 0; i < 8; ++i) {
    negative ^= _mm256_shuffle_epi8(table->parts[0][i], index);
    other ^= _mm256_shuffle_epi8(table->parts[1][i], index);
    /* Saturating, or a compiler would keep a constant for each step. */
    index = _mm256_subs_epi8(index, _mm256_set1_epi8(16));
  }
  return _mm256_blendv_epi8(other, negative, x);
}

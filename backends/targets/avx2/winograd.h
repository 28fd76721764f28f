/* The transforms of F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity. Along one axis, the
 * filter's terms are scaled so that the results are 24 times the direct sums. */
#ifndef SW_X86_WINOGRAD_H
#define SW_X86_WINOGRAD_H

#include "vectors.h"

#define TERMS 36
/* Modulo 2^32. */
#define INVERSE_OF_9 0x38E38E39

#define ADD VEC(add_epi16)
#define SUB VEC(sub_epi16)
#define TIMES_4(value) VEC(slli_epi16)(value, 2)

/* At most 10 times the largest input. */
SW_INLINE void input_terms(const sw_vector d[6], sw_vector terms[6]) {
  const sw_vector even = SUB(TIMES_4(d[2]), d[4]), odd = SUB(TIMES_4(d[1]), d[3]);
  const sw_vector outer = SUB(d[4], d[2]), inner = SUB(d[3], d[1]), twice = ADD(inner, inner);
  terms[0] = ADD(TIMES_4(SUB(d[0], d[2])), outer);
  terms[1] = ADD(even, odd), terms[2] = SUB(even, odd);
  terms[3] = ADD(outer, twice), terms[4] = SUB(outer, twice);
  terms[5] = SUB(SUB(d[5], d[3]), ADD(twice, twice));
}

/* At most 12 times the largest tap. */
SW_INLINE void filter_terms(const sw_vector g[3], sw_vector terms[6]) {
  const sw_vector six = VEC(set1_epi16)(6), ends = ADD(g[0], g[2]);
  const sw_vector weighted = ADD(g[0], TIMES_4(g[2])), twice = ADD(g[1], g[1]);
  terms[0] = VEC(mullo_epi16)(g[0], six), terms[5] = VEC(mullo_epi16)(g[2], six);
  terms[1] = TIMES_4(ADD(ends, g[1])), terms[2] = TIMES_4(SUB(ends, g[1]));
  terms[3] = ADD(weighted, twice), terms[4] = SUB(weighted, twice);
}

#undef ADD
#undef SUB
#define ADD VEC(add_epi32)
#define SUB VEC(sub_epi32)

SW_INLINE void results(const sw_vector m[6], sw_vector y[4]) {
  const sw_vector ones = ADD(m[1], m[2]), twos = ADD(m[3], m[4]);
  const sw_vector odd_ones = SUB(m[1], m[2]), odd_twos = SUB(m[3], m[4]),
                  twice = ADD(odd_twos, odd_twos);
  y[0] = ADD(ADD(m[0], ones), twos), y[1] = ADD(odd_ones, twice);
  y[2] = ADD(ones, VEC(slli_epi32)(twos, 2));
  y[3] = ADD(odd_ones, VEC(slli_epi32)(ADD(twice, m[5]), 2));
}

/* One row of `count` patches, as [patch][term][channel]. It reads into the band's slack. */
static __attribute__((noinline)) void sw_transform_input(const char *padded, ptrdiff_t pixel,
                                                         int32_t count, char *patches,
                                                         ptrdiff_t term, ptrdiff_t patch) {
  const ptrdiff_t row = (4 * count + 2) * pixel;
  for (ptrdiff_t c = 0; c < pixel; c += 2 * LANES) {
    const char *x = padded + c;
    sw_vector columns[6][6];
    for (ptrdiff_t i = 0; i < count; ++i) {
      /* A patch's last two columns are the next one's first. */
      for (int w = i ? 2 : 0; w < 6; ++w, x += pixel) {
        sw_vector d[6];
        UNROLLED for (int h = 0; h < 6; ++h) d[h] = sw_widen_to_16(x + h * row);
        input_terms(d, columns[w]);
      }
      char *to = patches + i * patch + 2 * c;
      for (int h = 0; h < 6; ++h) {
        sw_vector d[6], terms[6];
        UNROLLED for (int w = 0; w < 6; ++w) d[w] = columns[w][h];
        columns[0][h] = d[4], columns[1][h] = d[5];
        input_terms(d, terms);
        UNROLLED for (int w = 0; w < 6; ++w, to += term) sw_store(to, terms[w]);
      }
    }
  }
}

/* `count` vectors of filters, each from nine taps of int8, with its terms `pitch` vectors apart. */
static __attribute__((noinline)) void sw_transform_filters(const void *taps, ptrdiff_t count,
                                                           sw_vector *filters, ptrdiff_t pitch) {
  for (const char *tap = taps; count; --count, tap += 18 * LANES) {
    sw_vector columns[3][6], *to = filters++;
    __builtin_prefetch((const void *)((uintptr_t)tap + 2048));
    __builtin_prefetch((const void *)((uintptr_t)tap + 2112));
    UNROLLED for (int w = 0; w < 3; ++w) {
      sw_vector g[3];
      UNROLLED for (int h = 0; h < 3; ++h) g[h] = sw_widen_to_16(tap + (3 * h + w) * 2 * LANES);
      filter_terms(g, columns[w]);
    }
    UNROLLED for (int h = 0; h < 6; ++h) {
      const sw_vector g[3] = {columns[0][h], columns[1][h], columns[2][h]};
      sw_vector terms[6];
      filter_terms(g, terms);
      UNROLLED for (int w = 0; w < 6; ++w, to += pitch) *to = terms[w];
    }
  }
}

/* From [patch][term][vector] to [patch][pixel][vector], with the last pixel first. It adds the
 * bias, or with none, what is there. */
SW_INLINE void sw_transform_sums(const sw_vector *products, int32_t count, int vectors,
                                 const sw_vector *bias, sw_vector *sums) {
  for (; count; --count, products += TERMS * vectors, sums += 16 * vectors)
    for (int v = 0; v < vectors; ++v) {
      sw_vector rows[6][4];
      UNROLLED for (int h = 0; h < 6; ++h) {
        sw_vector m[6];
        UNROLLED for (int w = 0; w < 6; ++w) m[w] = products[(6 * h + w) * vectors + v];
        results(m, rows[h]);
      }
      UNROLLED for (int w = 0; w < 4; ++w) {
        sw_vector m[6], y[4];
        UNROLLED for (int h = 0; h < 6; ++h) m[h] = rows[h][w];
        results(m, y);
        UNROLLED for (int h = 0; h < 4; ++h) {
          sw_vector *const sum = sums + (15 - 4 * h - w) * vectors + v;
          *sum = ADD(VEC(srai_epi32)(VEC(mullo_epi32)(y[h], sw_splat(INVERSE_OF_9)), 6),
                     bias ? bias[v] : *sum);
        }
      }
    }
}

#endif

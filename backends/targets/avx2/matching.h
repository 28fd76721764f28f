/* QUADS without VNNI. `vpmaddubsw` adds two products in int16, which is exact for any unsigned
 * values if the two weights add up to at most 128 in magnitude.
 *
 * Neighbouring weights often break that in some channel of a panel. But among 16 values there is
 * nearly always a way to pair them off so that none does, given that a value may be mirrored, which
 * negates its weights. One shuffle and one XOR then put a vector of values in that order. */
#ifndef SW_X86_MATCHING_H
#define SW_X86_MATCHING_H

#include "filters.h"

/* `vpshufb` reaches this far. */
#define WINDOW 16

/* Smaller weights can pair off alike in several panels, which then share the shuffle. */
#define MOST_SHARERS 4
SW_STATIC_ASSERT(HAS_VNNI || MOST_SHARERS * PANEL <= MOST_FILTERS);

/* A window's values in pairs. One that has no partner has -1 beside it. */
typedef struct {
  int8_t order[2 * WINDOW];
  uint8_t flips[2 * WINDOW];
  int32_t steps;
} sw_matching;

/* Whether `a` plus or minus `b` is at most 128 in magnitude, in each of so many vectors of int16.
 */
SW_INLINE int is_small(const sw_column *a, int sign, const sw_column *b, int vectors) {
  sw_vector most = sw_splat(0);
  for (int i = 0; i < 2 * LANES * vectors; i += 2 * LANES) {
    const sw_vector x = sw_load(a->at + i), y = sw_load(b->at + i);
    most = VEC(max_epi16)(most,
                          VEC(abs_epi16)(sign > 0 ? VEC(add_epi16)(x, y) : VEC(sub_epi16)(x, y)));
  }
  return !sw_any(VEC(subs_epu16)(most, VEC(set1_epi16)(128)));
}

/* Of the values in `among`, the one that has the fewest partners in `left`. */
static inline int hardest(const uint32_t *partners, uint32_t among, uint32_t left) {
  int found = 0;
  for (int fewest = WINDOW + 1; among; among &= among - 1) {
    const int i = __builtin_ctz(among), count = __builtin_popcount(partners[i] & left);
    if (count < fewest)
      found = i, fewest = count;
  }
  return found;
}

static inline sw_matching sw_match(const sw_column *columns, int count, int32_t filters) {
  const int vectors = sw_ceil_div(filters, 2 * LANES);
  uint32_t partners[WINDOW] = {0}, negatable = 0;
  sw_column ones;
  for (int i = 0; i < MOST_FILTERS; ++i)
    ones.at[i] = 1;
  for (int i = 0; i < count; ++i) {
    /* Only -128 has a negative that is no int8. */
    negatable |= (uint32_t)is_small(&columns[i], -1, &ones, vectors) << i;
    for (int k = 0; k < i; ++k) {
      const uint32_t fits = (uint32_t)is_small(&columns[i], 1, &columns[k], vectors) |
                            (negatable >> i & negatable >> k &
                             (uint32_t)is_small(&columns[i], -1, &columns[k], vectors));
      partners[i] |= fits << k, partners[k] |= fits << i;
    }
  }
  sw_matching m;
  memset(m.order, -1, sizeof m.order), memset(m.flips, RAISED, sizeof m.flips);
  int at = 0;
  for (uint32_t left = (1u << count) - 1; left; at += 2) {
    const int i = hardest(partners, left, left);
    m.order[at] = (int8_t)i, left &= ~(1u << i);
    if (!(partners[i] & left))
      continue;
    const int k = hardest(partners, partners[i] & left, left);
    m.order[at + 1] = (int8_t)k, left &= ~(1u << k);
    if (!is_small(&columns[i], 1, &columns[k], vectors))
      m.flips[at + 1] = MIRRORED;
  }
  m.steps = sw_ceil_div(at, 4);
  return m;
}

#endif

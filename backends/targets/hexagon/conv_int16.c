/* int16 activations: `vdmpy` multiplies 32 channels' pairs of weights by two inputs. */
#include "sw_conv_int16.h"
#include "vectors.h"

enum { NARROW_FILTERS = 32, NARROW_DEPTH = 4, WIDE_FILTERS = 32, WIDE_DEPTH = 2 };

static void narrow_dots(const int16_t *patch, const int8_t *weights, int32_t chunks,
                        int32_t *sums) {
  const word *x = (const word *)patch;
  const vector *w = (const vector *)weights;
  vector even = Q6_V_vzero(), odd = even;
  for (; chunks > 0; --chunks, x += 2) {
    const vector_pair widened = Q6_Wh_vsxt_Vb(*w++);
    even = Q6_Vw_vdmpyacc_VwVhRh_sat(even, Q6_V_lo_W(widened),
                                     __builtin_HEXAGON_A2_combine_ll(x[1], x[0]));
    odd = Q6_Vw_vdmpyacc_VwVhRh_sat(odd, Q6_V_hi_W(widened),
                                    __builtin_HEXAGON_A2_combine_hh(x[1], x[0]));
  }
  *(unaligned_vector *)sums = Q6_Vw_vadd_VwVw(even, odd);
}

static void wide_dots(const int16_t *patch, const int16_t *weights, int32_t chunks, int64_t *sums) {
  const word *x = (const word *)patch;
  const vector *w = (const vector *)weights;
  for (int i = 0; i < WIDE_FILTERS; ++i)
    sums[i] = 0;
  for (; chunks > 0; chunks -= SW_MOST_SPLIT_TERMS) {
    vector wrapped = Q6_V_vzero(), upper = wrapped;
    for (int32_t left = sw_min(chunks, SW_MOST_SPLIT_TERMS); left > 0; --left) {
      const vector pairs = Q6_Vw_vdmpy_VhRh_sat(*w++, *x++);
      wrapped = Q6_Vw_vadd_VwVw(wrapped, pairs);
      upper = Q6_Vw_vasracc_VwVwR(upper, pairs, 16);
    }
    const union {
      vector vectors[2];
      int32_t at[2][WIDE_FILTERS];
    } parts = {{wrapped, upper}};
    for (int i = 0; i < WIDE_FILTERS; ++i)
      sums[i] += sw_join_split(parts.at[0][i], parts.at[1][i]);
  }
}

SW_INT16_KERNELS(hexagon)

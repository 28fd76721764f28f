/* int16 activations: SMLAD on int8 weights, and SMLALD on int16 ones. */
#include "dsp.h"
#include "sw_conv_int16.h"

enum { NARROW_FILTERS = 4, NARROW_DEPTH = 4, WIDE_FILTERS = 2, WIDE_DEPTH = 8 };

#define UNROLLED _Pragma("GCC unroll 4")

OUTLINED void narrow_dots(const int16_t *patch, const int8_t *weights, int32_t chunks,
                          int32_t *sums) {
  const aligned_word *x = (const aligned_word *)patch, *w = (const aligned_word *)weights;
  int32_t totals[NARROW_FILTERS] = {0};
  ROLLED for (const aligned_word *end = x + 2 * chunks; x != end; x += 2, w += NARROW_FILTERS) {
    const uint32_t even = low_halves(x[0], x[1]), odd = high_halves(x[0], x[1]);
    UNROLLED for (int i = 0; i < NARROW_FILTERS; ++i) totals[i] =
        add_products(add_products(totals[i], even, even_lanes(w[i])), odd, odd_lanes(w[i]));
  }
  UNROLLED for (int i = 0; i < NARROW_FILTERS; ++i) sums[i] = totals[i];
}

#ifdef SW_PLAIN_LOOPS
OUTLINED void wide_dots(const int16_t *patch, const int16_t *weights, int32_t chunks,
                        int64_t *sums) {
  int64_t first = 0, second = 0;
  for (; chunks > 0; --chunks, weights += WIDE_DEPTH)
    for (int i = 0; i < WIDE_DEPTH; ++i, ++patch, ++weights)
      first += *patch * weights[0], second += *patch * weights[WIDE_DEPTH];
  sums[0] = first, sums[1] = second;
}
#else
/* Eight values of the patch in r4 to r7, against the next eight weights. */
#define FILTER(sum)                                                                                \
  "ldm r1!, {r8-r10}\n"                                                                            \
  "smlald " sum ", r4, r8\n"                                                                       \
  "smlald " sum ", r5, r9\n"                                                                       \
  "smlald " sum ", r6, r10\n"                                                                      \
  "ldr r8, [r1], #4\n"                                                                             \
  "smlald " sum ", r7, r8\n"

OUTLINED void wide_dots(const int16_t *patch, const int16_t *weights, int32_t chunks,
                        int64_t *sums) {
  IN_REGISTER(r0, patch);
  IN_REGISTER(r1, weights);
  IN_REGISTER(r2, chunks);
  IN_REGISTER(r3, sums);
  /* clang-format off */
  __asm__ volatile(SAVE "push {r3}\n"
                   "movs r3, #0\n mov r11, r3\n mov r12, r3\n mov lr, r3\n"
                   "1: ldm r0!, {r4-r7}\n"
                   FILTER("r3, r11")
                   FILTER("r12, lr")
                   "subs r2, #1\n"
                   "bne 1b\n"
                   "pop {r0}\n"
                   "stm r0, {r3, r11, r12, lr}\n" RESTORE
                   : "+r"(r0), "+r"(r1), "+r"(r2), "+r"(r3)
                   :
                   : SPOILED);
  /* clang-format on */
}
#endif

SW_INT16_KERNELS(cortex_m4)

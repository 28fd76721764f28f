/* The DSP extension's instructions, and words of four int8 lanes. */
#ifndef CORTEX_M4_DSP_H
#define CORTEX_M4_DSP_H

#if !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || defined(__ARM_BIG_ENDIAN)
#error "These kernels need little-endian Thumb-2 with the DSP extension, as in -mcpu=cortex-m4."
#endif

#include "sw_math.h"

#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline, unused))
/* Runs once a layer, or seldom: compiled for size. */
#define COLD OUTLINED __attribute__((cold))
/* For a loop that needs all 14 registers. Its body is plain assembly, between SAVE and RETURN. */
#define ASSEMBLY static __attribute__((naked, noinline))
#define IN_REGISTER __attribute__((unused))
#define SAVE "push {r4-r11, lr}\n"
#define RETURN "pop {r4-r11, pc}\n"
/* Before a short or rare loop, which unrolling would only make larger. */
#define ROLLED _Pragma("GCC unroll 1")

/* At any alignment. */
INLINE uint32_t load_word(const int8_t *from) {
  uint32_t word;
  memcpy(&word, from, 4);
  return word;
}

INLINE void store_word(int8_t *to, uint32_t word) { memcpy(to, &word, 4); }

/* Lanes from `count` on are zero, and are not read. */
INLINE uint32_t load_lanes(const int8_t *from, int32_t count) {
  if (count >= 4)
    return load_word(from);
  uint32_t word = 0;
  ROLLED while (count > 0) word = word << 8 | (uint8_t)from[--count];
  return word;
}

COLD int32_t count_elements(const sw_tensor *tensor) { return sw_elements(tensor); }

INLINE uint32_t in_all_lanes(int32_t value) { return (uint8_t)value * 0x01010101u; }
INLINE uint32_t in_both_halves(int32_t value) { return (uint16_t)value * 0x00010001u; }

INLINE void fill_words(int8_t *to, int32_t words, uint32_t word) {
  ROLLED for (; words > 0; --words, to += 4) { store_word(to, word); }
}

/* Not arm_acle.h: GCC's has no rotated operands, and older ones lack these altogether. */
#define UNARY(name, text)                                                                          \
  INLINE uint32_t name(uint32_t a) {                                                               \
    uint32_t result;                                                                               \
    __asm__(text : "=r"(result) : "r"(a));                                                         \
    return result;                                                                                 \
  }
#define BINARY(name, text)                                                                         \
  INLINE uint32_t name(uint32_t a, uint32_t b) {                                                   \
    uint32_t result;                                                                               \
    __asm__(text : "=r"(result) : "r"(a), "r"(b));                                                 \
    return result;                                                                                 \
  }

/* Lanes 0 and 2, or 1 and 3, as two int16 halves. */
UNARY(even_lanes, "sxtb16 %0, %1")
UNARY(odd_lanes, "sxtb16 %0, %1, ror #8")
BINARY(add_even_lanes, "sxtab16 %0, %1, %2")
BINARY(add_odd_lanes, "sxtab16 %0, %1, %2, ror #8")
/* One half of `a`, under the same half of `b`. */
BINARY(low_halves, "pkhbt %0, %1, %2, lsl #16")
BINARY(high_halves, "pkhtb %0, %2, %1, asr #16")
BINARY(shift_by_low_byte, "asr %0, %1, %2")

/* In each lane, `larger` where a >= b, or else `smaller`. */
INLINE uint32_t select_lanes(uint32_t a, uint32_t b, uint32_t larger, uint32_t smaller) {
  uint32_t result;
  __asm__("ssub8 %0, %1, %2\n sel %0, %3, %4"
          : "=&r"(result)
          : "r"(a), "r"(b), "r"(larger), "r"(smaller)
          : "cc");
  return result;
}

INLINE uint32_t lane_maximum(uint32_t a, uint32_t b) { return select_lanes(a, b, a, b); }
INLINE uint32_t lane_minimum(uint32_t a, uint32_t b) { return select_lanes(a, b, b, a); }

/* Compilers would reorder a chain of these into more instructions. */
INLINE int32_t add_product(int32_t sum, int32_t a, int32_t b) {
  int32_t result;
  __asm__("mla %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
  return result;
}

/* Of the low halves and of the high ones. */
INLINE int32_t add_products(int32_t sum, uint32_t a, uint32_t b) {
  __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

INLINE int8_t saturate_int8(int32_t value) {
  __asm__("ssat %0, #8, %0" : "+r"(value));
  return (int8_t)value;
}

#endif

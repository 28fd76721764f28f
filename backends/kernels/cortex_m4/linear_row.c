/* A linear layer over one row, four channels at a time. Scratch holds the widened row. */
#include "rescaling.h"
#include "sw_ops.h"

sw_plan sw_linear_row_cortex_m4_plan(const sw_linear_params *p) {
  (void)p;
  return sw_work(1, 0);
}

#define CHANNEL(sum, weights)                                                                      \
  "sxtb16 r0, " weights "\n"                                                                       \
  "smlad " sum ", r0, r12, " sum "\n"                                                              \
  "sxtb16 r0, " weights ", ror #8\n"                                                               \
  "smlad " sum ", r0, lr, " sum "\n"

/* The sums of one block. It enters the unrolled loop, whose steps are 72 bytes, part way. */
ASSEMBLY void multiply_block(IN_REGISTER int32_t sums[4], IN_REGISTER const int8_t *weights,
                             IN_REGISTER const uint32_t *row, IN_REGISTER int32_t steps) {
  /* clang-format off */
  __asm__("push {r0, r4-r11, lr}\n"
          "movs r4, #0\n"
          "movs r5, #0\n"
          "movs r6, #0\n"
          "movs r7, #0\n"
          "and r0, r3, #7\n"
          "add r3, r2, r3, lsl #3\n"
          "add r0, r0, r0, lsl #3\n"
          "adr.w r12, 2f\n"
          "sub r12, r12, r0, lsl #3\n"
          "mov pc, r12\n"
          "1:\n"
          ".rept 8\n"
          "ldrd r12, lr, [r2], #8\n"
          "ldm r1!, {r8-r11}\n"
          CHANNEL("r4", "r8")
          CHANNEL("r5", "r9")
          CHANNEL("r6", "r10")
          CHANNEL("r7", "r11")
          ".endr\n"
          "2: cmp r2, r3\n"
          "bne 1b\n"
          "pop {r0}\n"
          "stm r0, {r4-r7}\n"
          RETURN);
  /* clang-format on */
}

INLINE void widen_word(uint32_t *to, uint32_t word) {
  to[0] = even_lanes(word), to[1] = odd_lanes(word);
}

void sw_linear_row_cortex_m4(const sw_linear_params *p, int32_t begin, int32_t end, void *scratch) {
  (void)begin, (void)end;
  const int32_t length = sw_last_size(&p->x), steps = (length + 3) / 4;
  const int8_t *x = p->x.data, *weights = p->weight.data, *shift = p->shift.data;
  const int32_t *bias = p->bias.data, *multiplier = p->multiplier.data;
  const int32_t zero_point = p->out_zero_point;
  uint32_t *const row = scratch, *to = row;
  SW_ASSERT_ALIGNED(weights, 4);
  for (int32_t left = steps - 1; left > 0; --left, x += 4, to += 2)
    widen_word(to, load_word(x));
  widen_word(to, load_lanes(x, length - 4 * (steps - 1)));

  int8_t *out = p->out.data;
  for (int32_t left = p->bias.shape.at[0]; left > 0; left -= 4, weights += 16 * steps) {
    int32_t sums[4];
    multiply_block(sums, weights, row, steps);
    _Pragma("GCC unroll 4") for (int32_t i = 0; i < 4; ++i) {
      if (i == left)
        break;
      out[i] = finish(sums[i] + bias[i], multiplier[i], shift[i], zero_point);
    }
    out += 4, bias += 4, multiplier += 4, shift += 4;
  }
  apply_bounds(&p->out, p->low, p->high);
}

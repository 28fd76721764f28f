/* What the two dot-product loops share.
 *
 * VMLADAVA sums into even registers only, and there are eight with lr. No compiler gives up that
 * many, so the loops are whole functions in assembly. With lr taken they cannot use a hardware
 * loop: a round is eight unrolled steps of 16 values, and the first is entered part of the way in.
 */
#ifndef CORTEX_M55_DOTS_H
#define CORTEX_M55_DOTS_H

#include "vectors.h"

#define ASSEMBLY static __attribute__((naked, noinline))
#define IN_REGISTER __attribute__((unused))
#define ACCUMULATORS "{r0, r2, r4, r6, r8, r10, r12, lr}"

/* Turns the count of steps in r7 into that of rounds, and puts their entry in r6. Spoils r4, r8. */
#define PLAN_ROUNDS                                                                                \
  "negs r4, r7\n"                                                                                  \
  "and r4, r4, #7\n"                                                                               \
  "add r7, r4\n"                                                                                   \
  "lsrs r7, #3\n"                                                                                  \
  "adr.w r6, 8f\n"                                                                                 \
  "adr.w r8, 9f\n"                                                                                 \
  "sub r8, r6\n"                                                                                   \
  "mul r4, r4, r8\n"                                                                               \
  "add r6, r6, r4, lsr #3\n"                                                                       \
  "orr r6, r6, #1\n"

/* Counts r7 down. */
#define ROUNDS(step)                                                                               \
  "8:\n"                                                                                           \
  ".rept 8\n" step ".endr\n"                                                                       \
  "9: subs r7, #1\n"                                                                               \
  "bne 8b\n"

#endif

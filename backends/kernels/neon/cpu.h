/* Whether a Linux host can run this folder's kernels. It builds without their compiler flags. */
#ifndef SW_NEON_CPU_H
#define SW_NEON_CPU_H

#include <sys/auxv.h>

static inline int sw_has_dot_product(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

#endif

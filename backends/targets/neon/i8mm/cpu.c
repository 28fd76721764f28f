#include "../cpu.h"

int sw_cpu_has_neon_i8mm(void) { return SW_HAS_DOTPROD && SW_HAS_I8MM; }

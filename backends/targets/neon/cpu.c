#include "cpu.h"

int sw_cpu_has_neon(void) { return SW_HAS_DOTPROD; }

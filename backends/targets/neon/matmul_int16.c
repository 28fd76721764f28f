#include "needs_dotprod.h"

#include "matmul.h"

sw_plan sw_matmul_int16_neon_plan(const sw_matmul_params *p) { return plan_matmul(p, INT16); }

void sw_matmul_int16_neon(const sw_matmul_params *p, int32_t begin, int32_t end, void *scratch) {
  run_matmul(p, begin, end, scratch, INT16);
}

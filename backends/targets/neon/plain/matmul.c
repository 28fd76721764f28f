#include "products.h"

#include "../pairs.h"

#include "../matmul.h"

sw_plan sw_matmul_neon_plain_plan(const sw_matmul_params *p) { return plan_matmul(p, INT8); }

void sw_matmul_neon_plain(const sw_matmul_params *p, int32_t begin, int32_t end, void *scratch) {
  run_matmul(p, begin, end, scratch, INT8);
}

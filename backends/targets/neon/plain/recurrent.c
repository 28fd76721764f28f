#include "../recurrent.h"

sw_plan sw_recurrent_neon_plain_plan(const sw_recurrent_params *p) {
  return sw_recurrent_plan(p, 8);
}

void sw_recurrent_neon_plain(const sw_recurrent_params *p, int32_t begin, int32_t end,
                             void *scratch) {
  sw_recurrent_run(p, begin, end, scratch);
}

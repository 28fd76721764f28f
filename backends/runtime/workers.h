// The threads that share a call's items.
//
// They are as many as ExecuTorch's pool has, but they are not that pool's: a hand-over to it costs
// about as much as half a small layer, and it does not give a thread the same rows in each layer.
#pragma once

extern "C" {
#include "sw_kernel.h"
}

namespace stagewise {

using Run = void (*)(const void *params, const void *cached, int32_t begin, int32_t end,
                     void *scratch);

struct Job {
  Run run;
  const void *params, *cached;
};

struct Team {
  // With the caller.
  int32_t threads;
  // They are ExecuTorch's after all, since its own ops are keeping them awake.
  bool is_pool;
};

// Who should share items that take `cost` cycles together.
Team team_for(int32_t items, int64_t cost);
// `scratch` is the caller's. The caller does the share of any worker that is late or has no
// memory, and all of the work while the workers serve another caller.
void run_items(const Job &job, const sw_plan &plan, Team team, void *scratch);

} // namespace stagewise

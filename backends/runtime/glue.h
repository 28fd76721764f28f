// What stands between ExecuTorch and a kernel. The generated part describes each op.
#pragma once

#include <executorch/runtime/kernel/operator_registry.h>

#include "reader.h"
#include "stagewise.h"
#include "workers.h"

namespace stagewise {

using executorch::runtime::Kernel;

// The places of some of an op's arguments, ascending, and then SIZE_MAX.
using Slots = const size_t *;

// One of an op's kernels. Its functions, like the op's, take the op's parameters.
struct Variant {
  // This CPU has its instruction set.
  bool is_usable;
  bool reads_wide_weights;
  const char *name;
  sw_plan (*plan)(const void *params);
  Run run;
  // Null unless it caches.
  int64_t (*cache)(const void *params, void *memory);
  // Null unless it can run in a pair.
  sw_order (*order)(const void *params) = nullptr;
};

struct Op {
  const char *name;
  size_t params_bytes;
  bool takes_channels_last;
  Types result;
  // The arguments that may differ between runs of a method, and those that a cache may read.
  Slots varying, constants;
  // Its check reads values that a run computes, such as indices.
  bool checks_values;
  // Reads all the arguments, and returns the place of the result.
  sw_tensor &(*read)(Reader &reader, void *params);
  const char *(*check)(const void *params, sw_ints *shape);
  bool (*has_wide_weights)(const void *params);
  executorch::runtime::Span<const Variant> variants;
};

// Runs one instruction. It is checked and planned only if it has changed since its last run. The
// first of a pair may leave its work to the second.
void call(Context &context, const Op &op, Stack stack);

// Generated: every op's entry point.
executorch::runtime::Span<const Kernel> kernels();

} // namespace stagewise

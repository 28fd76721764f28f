// From ExecuTorch's values to a kernel's parameters.
#pragma once

#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/span.h>
#include <executorch/runtime/kernel/kernel_runtime_context.h>

#include <vector>

extern "C" {
#include "sw_kernel.h"
}

namespace stagewise {

using executorch::aten::ScalarType;
using executorch::runtime::EValue;
using Context = executorch::runtime::KernelRuntimeContext;
using Stack = executorch::runtime::Span<EValue *>;

// A stack ends with the `out` argument, and the same tensor again as the return value.
constexpr size_t kResultSlots = 2;

// A set of scalar types, one bit each.
using Types = uint64_t;
constexpr Types admit(ScalarType one) { return Types{1} << (int(one) & 63); }
constexpr Types kAnyType = ~Types{0};

// Whether they share a byte.
bool overlap(const sw_tensor &a, const sw_tensor &b);

// Reads a call's arguments in order, and keeps the first thing that is wrong with them.
class Reader {
public:
  // `list` gets the entries of a list of tensors, and `operands` the places of the other tensors.
  Reader(Stack stack, bool takes_channels_last, std::vector<sw_tensor> &list,
         std::vector<sw_tensor *> &operands);

  // False once only the result is left: an older file has no trailing arguments.
  bool more() const { return next_ + kResultSlots < stack_.size(); }
  // Passes over an optional argument that was not given.
  bool skip_none() { return more() && stack_[next_]->isNone() && ++next_; }
  void read(int32_t &value);
  void read(float &value);
  void read(sw_ints &list);
  void read(sw_floats &list);
  void read(sw_tensor &tensor, Types type);
  void read(sw_tensors &list, Types type);
  // Describes the result, after giving it `shape` if there is one.
  void read_result(sw_tensor &tensor, Types type, const sw_ints *shape);
  // Copies each input that overlaps the result. A device's plan has such overlaps, which only that
  // device's kernels on one thread are made for. Says whether there was one.
  bool separate(Context &context, const sw_tensor &result);

  bool require(bool condition, const char *problem);
  const char *problem() const { return problem_; }

private:
  EValue &take();
  int32_t narrow(int64_t value);
  void describe(const executorch::aten::Tensor &from, Types type, sw_tensor &to);

  Stack stack_;
  size_t next_ = 0;
  bool takes_channels_last_;
  const char *problem_ = nullptr;
  std::vector<sw_tensor> &list_;
  std::vector<sw_tensor *> &operands_;
};

} // namespace stagewise

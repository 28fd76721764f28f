// What stands between ExecuTorch and a kernel. The generated part names each op's arguments.
#pragma once

#include <executorch/runtime/core/function_ref.h>
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <cstdlib>
#include <memory>
#include <vector>

extern "C" {
#include "sw_ops.h"
}

namespace stagewise {

using executorch::aten::ScalarType;
using executorch::runtime::EValue;
using executorch::runtime::Kernel;
using Context = executorch::runtime::KernelRuntimeContext;
using Stack = executorch::runtime::Span<EValue *>;

// A set of scalar types, one bit each.
using Types = uint64_t;
constexpr Types admit(ScalarType one) { return Types{1} << (int(one) & 63); }
constexpr Types kAnyType = ~Types{0};

// Reads a call's arguments in order, and keeps the first thing that is wrong with them.
class Reader {
public:
  Reader(Stack stack, bool takes_channels_last);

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
  // device's kernels on one thread are made for.
  void separate(Context &context, const sw_tensor &result);

  bool require(bool condition, const char *problem);
  const char *problem() const { return problem_; }

private:
  // The `out` argument, and the same tensor again as the return value.
  static constexpr size_t kResultSlots = 2;
  static constexpr size_t kMostOperands = 16;

  EValue &take();
  int32_t narrow(int64_t value);
  void describe(const executorch::aten::Tensor &from, Types type, sw_tensor &to);

  Stack stack_;
  size_t next_ = 0;
  bool takes_channels_last_;
  const char *problem_ = nullptr;
  std::vector<sw_tensor> list_;
  sw_tensor *operands_[kMostOperands];
  size_t operand_count_ = 0;
};

template <typename Params> struct Variant {
  // This CPU has its instruction set.
  bool is_usable;
  bool reads_wide_weights;
  const char *name;
  sw_plan (*plan)(const Params *);
  void (*run)(const Params *, int32_t, int32_t, void *);
  // In place of `run`, for a kernel that caches.
  int64_t (*cache)(const Params *, void *) = nullptr;
  void (*run_cached)(const Params *, const void *, int32_t, int32_t, void *) = nullptr;
};

bool is_portable_only();
void fail(Context &context, const char *op, const char *problem);
// Runs a plan's items, on ExecuTorch's threads when there is enough work and scratch for them.
// Returns false, having run nothing, if the temporary allocator cannot supply even one thread.
bool run_items(Context &context, const char *op, const char *kernel, const sw_plan &plan,
               executorch::runtime::FunctionRef<void(int32_t, int32_t, void *)> run);

// Checks a call, then runs it on the first variant that this CPU has, that takes it, and whose
// scratch the runtime can supply.
template <typename Params, size_t Count>
void call(Context &context, const char *op, Reader &reader, Params &params, Types result,
          const char *(*check)(const Params *, sw_ints *), const Variant<Params> (&variants)[Count],
          bool has_wide_weights) {
  sw_ints shape{};
  reader.require(!reader.more(), "it has more arguments than this version of Stagewise knows");
  reader.read_result(params.out, result, nullptr);
  if (!reader.problem()) {
    const char *problem = check(&params, &shape);
    if (reader.require(!problem, problem))
      reader.read_result(params.out, result, &shape);
  }
  if (!reader.problem())
    reader.separate(context, params.out);
  if (reader.problem())
    return fail(context, op, reader.problem());
  if (sw_elements(&params.out) == 0)
    return;
  for (const auto &variant : variants) {
    // The portable kernel is the last.
    const bool is_tried = variant.is_usable && (variant.reads_wide_weights || !has_wide_weights) &&
                          (!is_portable_only() || &variant == &variants[Count - 1]);
    const sw_plan plan = is_tried ? variant.plan(&params) : sw_decline();
    std::unique_ptr<void, void (*)(void *)> cached(nullptr, std::free);
    if (plan.items >= 0 && variant.cache) {
      const int64_t bytes = variant.cache(&params, nullptr);
      if (bytes >= 0)
        cached.reset(std::aligned_alloc(SW_SCRATCH_ALIGNMENT, (bytes | 63) + 1));
      if (!cached)
        continue;
      variant.cache(&params, cached.get());
    }
    const auto run = [&](int32_t begin, int32_t end, void *scratch) {
      if (cached)
        variant.run_cached(&params, cached.get(), begin, end, scratch);
      else
        variant.run(&params, begin, end, scratch);
    };
    if (plan.items >= 0 && run_items(context, op, variant.name, plan, run))
      return;
  }
  fail(context, op,
       "the temporary allocator has no room for its scratch. Give it report.temporary_bytes");
}

// Generated: every op's entry point.
executorch::runtime::Span<const Kernel> kernels();

} // namespace stagewise

extern "C" {
// Registers the kernels with ExecuTorch, in place of any earlier library's. Returns its error code.
int stagewise_register_kernels(void);
// Makes every op run its portable kernel, or use all threads however small it is.
void stagewise_override(int portable, int threaded);
// Has `observer` called before each kernel runs, with one thread's scratch. Null ends that.
typedef void (*stagewise_observer)(const char *kernel, int64_t threads, int64_t scratch_bytes);
void stagewise_observe(stagewise_observer observer);
}

#include "glue.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "records.h"
#include "workers.h"

namespace stagewise {
namespace {

std::atomic<bool> portable_only{false}, always_thread{false};
std::atomic<stagewise_observer> observer{nullptr};

// Passes `word` all that may differ between two runs of an argument, until it returns false. What
// comes first says how much follows. A tensor's strides follow from its sizes.
template <typename Word> bool walk(const executorch::aten::Tensor &tensor, Word &word) {
  if (!word(intptr_t(tensor.unsafeGetTensorImpl())) || !word(intptr_t(tensor.const_data_ptr())))
    return false;
  return tensor.shape_dynamism() == executorch::aten::TensorShapeDynamism::STATIC ||
         std::all_of(tensor.sizes().begin(), tensor.sizes().end(), word);
}

template <typename Word> bool walk(const EValue &value, Word &word) {
  if (!word(int64_t(value.tag)))
    return false;
  if (value.isTensor())
    return walk(value.toTensor(), word);
  if (value.isTensorList()) {
    const auto list = value.toTensorList();
    return word(list.size()) &&
           std::all_of(list.begin(), list.end(), [&](auto &each) { return walk(each, word); });
  }
  if (value.isIntList()) {
    const auto list = value.toIntList();
    return word(list.size()) && std::all_of(list.begin(), list.end(), word);
  }
  return !value.isInt() || word(value.toInt());
}

// Over a checked call's result and the arguments that may vary. An older file has fewer.
template <typename Word> bool walk(const Op &op, Stack stack, Word word) {
  const size_t count = stack.size() - kResultSlots;
  for (Slots slot = op.varying; *slot < count; ++slot)
    if (!walk(*stack[*slot], word))
      return false;
  return walk(*stack[count], word);
}

Words constants_of(const Op &op, Stack stack) {
  Words addresses;
  for (Slots slot = op.constants; *slot < stack.size() - kResultSlots; ++slot)
    if (stack[*slot]->isTensor())
      addresses.push_back(intptr_t(stack[*slot]->toTensor().const_data_ptr()));
  return addresses;
}

// Whether the last run's parameters and plans hold for this one.
bool is_prepared(const Op &op, const Call &call, Stack stack) {
  const int64_t *next = call.arguments.data();
  sw_ints shape{};
  return !call.arguments.empty() && call.is_portable == portable_only &&
         walk(op, stack, [&](int64_t word) { return word == *next++; }) &&
         !(op.checks_values && op.check(call.params.data(), &shape));
}

// Reads and checks a call, and forgets its plans. Returns what is wrong with it, or null.
const char *prepare(Context &context, const Op &op, Call &call, Stack stack) {
  call.arguments.clear();
  call.params.assign(op.params_bytes / sizeof(call.params[0]) + 1, {});
  Reader reader(stack, op.takes_channels_last, call.list);
  sw_tensor &out = op.read(reader, call.params.data());
  reader.require(!reader.more(), "it has more arguments than this version of Stagewise knows");
  reader.read_result(out, op.result, nullptr);
  if (!reader.problem()) {
    sw_ints shape{};
    const char *problem = op.check(call.params.data(), &shape);
    if (reader.require(!problem, problem))
      reader.read_result(out, op.result, &shape);
  }
  // A copy of an input lasts for one run, so such a call is read again in the next.
  const bool has_copies = !reader.problem() && reader.separate(context, out);
  if (reader.problem())
    return reader.problem();
  if (!has_copies)
    walk(op, stack, [&](int64_t word) { return call.arguments.push_back(word), true; });
  if (Words constants = constants_of(op, stack); constants != call.constants) {
    call.constants = std::move(constants);
    call.choices.clear();
  }
  call.choices.resize(op.variants.size());
  for (Choice &choice : call.choices)
    choice.plan.reset();
  call.first = 0;
  call.is_empty = sw_elements(&out) == 0;
  call.is_portable = portable_only;
  return nullptr;
}

// Whether a variant that caches has its cache, after making it if need be.
bool has_cache(const Variant &variant, Choice &choice, Lease &lease) {
  if (choice.cache || choice.declines_constants)
    return !choice.declines_constants;
  const void *params = lease.call().params.data();
  const int64_t bytes = variant.cache(params, nullptr);
  choice.declines_constants = bytes < 0;
  if (bytes < 0 || !(choice.cache = allocate(bytes)))
    return false;
  choice.cache_bytes = bytes;
  variant.cache(params, choice.cache.get());
  return true;
}

sw_plan plan(const Op &op, size_t index, Lease &lease) {
  const Variant &variant = op.variants[index];
  Call &call = lease.call();
  // The portable kernel is the last.
  if (!variant.is_usable || (call.is_portable && index + 1 < op.variants.size()) ||
      (!variant.reads_wide_weights && op.has_wide_weights(call.params.data())))
    return sw_decline();
  const sw_plan plan = variant.plan(call.params.data());
  const bool takes =
      plan.items >= 0 && (!variant.cache || has_cache(variant, call.choices[index], lease));
  return takes ? plan : sw_decline();
}

// Returns false, having run nothing, if the temporary allocator cannot supply the scratch.
bool run(Context &context, const Variant &variant, const Call &call, const Choice &choice) {
  const sw_plan &plan = *choice.plan;
  void *scratch = nullptr;
  if (plan.scratch_bytes) {
    auto memory = context.allocate_temp(whole_lines(plan.scratch_bytes), SW_SCRATCH_ALIGNMENT);
    if (!memory.ok())
      return false;
    scratch = memory.get();
  }
  const Team team = team_for(plan.items, always_thread ? INT64_MAX : plan.cost);
  if (const auto observe = observer.load())
    observe(variant.name, team.threads, plan.scratch_bytes);
  run_items({variant.run, call.params.data(), choice.cache.get()}, plan, team, scratch);
  return true;
}

// Runs a call on the first variant that this CPU has, that takes it, and that gets its memory.
const char *run_first(Context &context, const Op &op, Lease &lease) {
  Call &call = lease.call();
  for (size_t i = call.first; i < op.variants.size(); ++i) {
    Choice &choice = call.choices[i];
    if (!choice.plan) {
      choice.plan = plan(op, i, lease);
      call.first += choice.plan->items < 0 && call.first == i;
      lease.count_bytes();
    }
    if (choice.plan->items >= 0 && run(context, op.variants[i], call, choice))
      return nullptr;
  }
  return "the temporary allocator has no room for its scratch. Give it report.temporary_bytes";
}

} // namespace

void call(Context &context, const Op &op, Stack stack) {
  Lease lease(stack);
  const char *problem = nullptr;
  if (!is_prepared(op, lease.call(), stack)) {
    problem = prepare(context, op, lease.call(), stack);
    lease.count_bytes();
  }
  if (!problem && !lease.call().is_empty)
    problem = run_first(context, op, lease);
  if (problem) {
    ET_LOG(Error, "stagewise::%s: %s", op.name, problem);
    context.fail(executorch::runtime::Error::InvalidArgument);
  }
}

} // namespace stagewise

int stagewise_register_kernels(void) {
  using namespace executorch::runtime;
  for (const Kernel &kernel : stagewise::kernels()) {
    const auto all = get_registered_kernels();
    const auto known = std::find_if(all.begin(), all.end(), [&](const Kernel &each) {
      return std::strcmp(each.name_, kernel.name_) == 0;
    });
    // Registering a name twice aborts the process, and the registry has no way to drop one.
    if (known != all.end())
      const_cast<Kernel *>(known)->op_ = kernel.op_;
    else if (const Error error = register_kernels({&kernel, 1}); error != Error::Ok)
      return int(error);
  }
  return 0;
}

void stagewise_override(int portable, int threaded) {
  stagewise::portable_only = portable;
  stagewise::always_thread = threaded;
}

void stagewise_observe(stagewise_observer observer) { stagewise::observer = observer; }

#include "glue.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "pairs.h"
#include "records.h"
#include "workers.h"

namespace stagewise {
namespace {

std::atomic<bool> portable_only{false}, always_thread{false};
std::atomic<stagewise_observer> observer{nullptr};
std::atomic<int64_t> versions{0};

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
  Reader reader(stack, op.takes_channels_last, call.list, call.operands);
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
  call.result = &out;
  call.version = ++versions, call.paired_version = 0;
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

// Makes a call's parameters hold for this run. Returns what is wrong with it, or null.
const char *refresh(Context &context, const Op &op, Lease &lease, Stack stack) {
  if (is_prepared(op, lease.call(), stack))
    return nullptr;
  const char *problem = prepare(context, op, lease.call(), stack);
  lease.count_bytes();
  return problem;
}

// The first variant from `i` on that this CPU has and that takes the call, or the count of them.
size_t next_taker(const Op &op, Lease &lease, size_t i = 0) {
  Call &call = lease.call();
  for (i = std::max(i, call.first); i < op.variants.size(); ++i) {
    Choice &choice = call.choices[i];
    if (!choice.plan) {
      choice.plan = plan(op, i, lease);
      const bool takes = choice.plan->items >= 0;
      const auto order = op.variants[i].order;
      choice.order = takes && order ? order(call.params.data()) : sw_order{};
      call.first += !takes && call.first == i;
      lease.count_bytes();
    }
    if (choice.plan->items >= 0)
      break;
  }
  return i;
}

Member member_of(const Op &op, const Call &call, size_t index) {
  const Variant &variant = op.variants[index];
  const Choice &choice = call.choices[index];
  const Job job = {variant.run, call.params.data(), choice.cache.get()};
  return {variant.name,
          job,
          op.params_bytes,
          *choice.plan,
          choice.order,
          call.result,
          {call.operands.data(), call.operands.size()}};
}

Team team_of(int32_t items, int64_t cost) {
  return team_for(items, always_thread ? INT64_MAX : cost);
}

void report(const Member &member, Team team, const sw_plan &plan) {
  if (const auto observe = observer.load())
    observe(member.name, team.threads, plan.scratch_bytes);
}

void run(const Member &member, void *scratch) {
  const Team team = team_of(member.plan.items, member.plan.cost);
  report(member, team, member.plan);
  run_items(member.job, member.plan, team, scratch);
}

// Runs a call on the first variant that takes it, and that gets its memory.
const char *run_first(Context &context, const Op &op, Lease &lease) {
  for (size_t i = 0; (i = next_taker(op, lease, i)) < op.variants.size(); ++i) {
    const Member member = member_of(op, lease.call(), i);
    if (!member.plan.scratch_bytes)
      return run(member, nullptr), nullptr;
    auto scratch =
        context.allocate_temp(whole_lines(member.plan.scratch_bytes), SW_SCRATCH_ALIGNMENT);
    if (scratch.ok())
      return run(member, scratch.get()), nullptr;
  }
  return "the temporary allocator has no room for its scratch. Give it report.temporary_bytes";
}

// A checked call on its best variant, if that could run in a pair.
std::optional<Member> as_member(const Op &op, Lease &lease) {
  const Call &call = lease.call();
  if (call.is_empty || call.arguments.empty())
    return {};
  const size_t i = next_taker(op, lease);
  if (i == op.variants.size() || !call.choices[i].order.pixels)
    return {};
  return member_of(op, call, i);
}

// A pair gains nothing on one thread, and a profile should give each layer its own time.
bool should_defer(Context &context, const Op &op, Lease &lease) {
  // A pointwise layer takes about three times as long as the depthwise one before it.
  constexpr int64_t kPairOverFirst = 4;
  const auto first = context.internal_event_tracer() ? std::nullopt : as_member(op, lease);
  return first && team_of(first->plan.items, kPairOverFirst * first->plan.cost).threads > 1;
}

// The temporary allocator need only have room for one call's scratch, so a pair takes none of it.
thread_local Scratch pair_scratch;

// Returns false, having run nothing, if the two had better run one after the other.
bool run_pair(const Member &first, int64_t version, const Op &op, Lease &lease) {
  Call &call = lease.call();
  if (call.paired_version != version) {
    const auto second = as_member(op, lease);
    call.pair = second ? Pair::of(first, *second) : std::nullopt;
    call.paired_version = version;
  }
  if (!call.pair)
    return false;
  const sw_plan &plan = call.pair->plan();
  Team team = team_of(call.pair->second().plan.items, plan.cost);
  if (!call.pair->pays_on(team.threads) || !pair_scratch.reserve(plan.scratch_bytes))
    return false;
  team.threads = std::min(team.threads, plan.items);
  report(first, team, plan), report(call.pair->second(), team, plan);
  run_items(call.pair->job(), plan, team, pair_scratch.get());
  return true;
}

// Fails the instruction if there is a problem.
bool passes(Context &context, const Op &op, const char *problem) {
  if (problem) {
    ET_LOG(Error, "stagewise::%s: %s", op.name, problem);
    context.fail(executorch::runtime::Error::InvalidArgument);
  }
  return !problem;
}

// Runs a deferred call, with the next if it can. Returns whether that one is left to run.
bool catch_up(Context &context, const Link::Deferred &deferred, const Op &op, Lease &lease) {
  const Op &first_op = *deferred.op;
  // Another thread may have freed its record since.
  Lease first_lease(deferred.stack);
  if (!passes(context, first_op, refresh(context, first_op, first_lease, deferred.stack)))
    return false;
  const auto first = as_member(first_op, first_lease);
  if (first && run_pair(*first, first_lease.call().version, op, lease))
    return false;
  if (first && pair_scratch.reserve(first->plan.scratch_bytes))
    return run(*first, pair_scratch.get()), true;
  return passes(context, first_op, run_first(context, first_op, first_lease));
}

} // namespace

void call(Context &context, const Op &op, Stack stack) {
  Link link(stack);
  // Any that a first call finds is from a run that was given up.
  const auto deferred = link.take();
  Lease lease(stack);
  if (!passes(context, op, refresh(context, op, lease, stack)))
    return;
  if (link.is_first() && should_defer(context, op, lease))
    return link.defer({&op, stack});
  if (!link.is_first() && deferred && !catch_up(context, *deferred, op, lease))
    return;
  if (!lease.call().is_empty)
    passes(context, op, run_first(context, op, lease));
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

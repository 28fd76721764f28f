// What a call keeps from one run of its method to the next.
//
// ExecuTorch gives a kernel no state and no destructor, and addresses are no key, since the next
// model may load where a freed one was. But an instruction's stack is its method's own memory,
// written afresh at each load, and nothing reads the last slot, which only repeats `out`. So that
// slot points at the call's record.
#pragma once

#include <cstddef>
#include <optional>

#include "aligned.h"
#include "pairs.h"
#include "reader.h"

namespace stagewise {

using Words = std::vector<int64_t>;

// One variant's answer to a call. The cache outlasts the plan, which is for one set of shapes.
struct Choice {
  std::optional<sw_plan> plan;
  sw_order order{};
  Memory cache;
  int64_t cache_bytes = 0;
  bool declines_constants = false;
};

struct Call {
  // The op's parameters, and the entries of its list of tensors.
  std::vector<std::max_align_t> params;
  std::vector<sw_tensor> list;
  // Its other tensors, in the parameters.
  std::vector<sw_tensor *> operands;
  const sw_tensor *result = nullptr;
  // What the plans and the caches were made from. Empty if the plans are not to be used again.
  Words arguments, constants;
  // For each variant. Those before `first` decline.
  std::vector<Choice> choices;
  size_t first = 0;
  bool is_empty = false, is_portable = false;
  // No two readings of any calls have the same one.
  int64_t version = 0;
  // For the second of a pair: how it runs with that version of the first, if it can.
  std::optional<Pair> pair;
  int64_t paired_version = 0;
};

struct Record;

// An instruction's `Call`, which no other thread frees while the lease lasts.
class Lease {
public:
  explicit Lease(Stack stack);
  Lease(const Lease &) = delete;
  ~Lease();

  Call &call() { return *call_; }
  // After the call has grown or shrunk. It may free the records of other calls.
  void count_bytes();

private:
  Stack stack_;
  Record *record_;
  Call *call_;
};

} // namespace stagewise

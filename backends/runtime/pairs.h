// Two calls that run as one job: a layer, and the only reader of its result, pixel by pixel.
//
// Each thread takes its rows through both, a band at a time, and keeps the band in its scratch. So
// there is no hand-over between them, and no line of the first result crosses cores.
#pragma once

#include <optional>

#include "reader.h"
#include "workers.h"

namespace stagewise {

struct Op;

// What `lower` adds to the stacks of a pair: three Nones that both share, and whether this is the
// first. That call may leave itself in the Nones, for the second to run. They are the method's own
// memory, so nothing else has to last from one instruction to the next.
class Link {
public:
  struct Deferred {
    const Op *op;
    Stack stack;
  };

  // Takes its slots off the stack, if that has any.
  explicit Link(Stack &stack);

  bool is_first() const { return slots_ && slots_[kNones]->toBool(); }
  void defer(const Deferred &call);
  // It is then empty.
  std::optional<Deferred> take();

private:
  static constexpr size_t kNones = 3;

  int64_t &word(size_t i) { return slots_[i]->payload.copyable_union.as_int; }

  EValue **slots_ = nullptr;
};

// A planned call.
struct Member {
  const char *name;
  Job job;
  size_t params_bytes;
  sw_plan plan;
  // In a pair, it has some pixels.
  sw_order order;
  // These lie in the parameters.
  const sw_tensor *result;
  executorch::runtime::Span<sw_tensor *const> operands;
};

class Pair {
public:
  // None unless the kernels' items and the calls' memory allow it.
  static std::optional<Pair> of(const Member &first, const Member &second);

  const Member &first() const { return first_; }
  const Member &second() const { return second_; }
  // An item is one run of the first call's items.
  const sw_plan &plan() const { return plan_; }
  Job job() const { return {run, this, nullptr}; }
  // The second call alone could be cut more evenly.
  bool pays_on(int32_t threads) const;

private:
  Pair(const Member &first, const Member &second, const sw_tensor *operand);
  static void run(const void *pair, const void *, int32_t begin, int32_t end, void *scratch);

  Member first_, second_;
  // The first call's result, as the second reads it.
  const sw_tensor *operand_;
  sw_plan plan_;
  int32_t pixels_, pixel_bytes_, band_items_;
  // Where scratch holds each part. The kernels' own comes first.
  int64_t first_at_, second_at_, band_at_;
};

} // namespace stagewise

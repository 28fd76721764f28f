#include "pairs.h"

#include <algorithm>
#include <cstring>

#include "aligned.h"

namespace stagewise {
namespace {

// A band should stay in the cache, but have enough pixels to pay for reading both calls' weights.
constexpr int32_t kBandBytes = 32768, kBandPixels = 256;
// Roughly the cycles that a pair saves.
constexpr int64_t kSaving = 3000;

int32_t pixels_of(const sw_tensor &tensor) {
  return sw_elements(&tensor) / sw_size_from_end(&tensor, 0);
}

// Its order accounts for all its items.
bool is_in_order(const Member &member) {
  const sw_order order = member.order;
  return int64_t(sw_ceil_div(pixels_of(*member.result), order.pixels)) * order.items ==
         member.plan.items;
}

// The counterpart of one of a member's tensors, in a copy of its parameters.
sw_tensor &copied(const Member &member, const sw_tensor *tensor, char *copy) {
  const auto params = static_cast<const char *>(member.job.params);
  std::memcpy(copy, params, member.params_bytes);
  return *reinterpret_cast<sw_tensor *>(copy + (reinterpret_cast<const char *>(tensor) - params));
}

} // namespace

Link::Link(Stack &stack) {
  if (stack.size() <= kNones || !stack[stack.size() - 1]->isBool())
    return;
  EValue **slots = stack.end() - kNones - 1;
  if (std::all_of(slots, slots + kNones, [](const EValue *each) { return each->isNone(); }))
    slots_ = slots, stack = {stack.begin(), slots};
}

void Link::defer(const Deferred &call) {
  word(0) = intptr_t(call.op), word(1) = intptr_t(call.stack.data()), word(2) = call.stack.size();
}

std::optional<Link::Deferred> Link::take() {
  if (!slots_ || !word(0))
    return {};
  const Deferred call = {reinterpret_cast<const Op *>(word(0)),
                         {reinterpret_cast<EValue **>(word(1)), size_t(word(2))}};
  word(0) = 0;
  return call;
}

std::optional<Pair> Pair::of(const Member &first, const Member &second) {
  const auto reads_first = [&](const sw_tensor *each) { return overlap(*each, *first.result); };
  const auto is_overwritten = [&](const sw_tensor *each) { return overlap(*each, *second.result); };
  const auto &operands = second.operands;
  if (!is_in_order(first) || !is_in_order(second) || second.order.pixels != 1 ||
      pixels_of(*first.result) != pixels_of(*second.result) ||
      std::count_if(operands.begin(), operands.end(), reads_first) != 1 ||
      std::any_of(first.operands.begin(), first.operands.end(), is_overwritten))
    return {};
  return Pair(first, second, *std::find_if(operands.begin(), operands.end(), reads_first));
}

Pair::Pair(const Member &first, const Member &second, const sw_tensor *operand)
    : first_(first), second_(second), operand_(operand), pixels_(pixels_of(*operand)),
      pixel_bytes_(sw_size_from_end(operand, 0) * operand->element_bytes) {
  const int32_t band = std::min(std::max(kBandBytes / pixel_bytes_, kBandPixels), pixels_);
  band_items_ = sw_ceil_div(band, first.order.pixels);
  first_at_ = whole_lines(std::max(first.plan.scratch_bytes, second.plan.scratch_bytes));
  second_at_ = first_at_ + whole_lines(first.params_bytes);
  band_at_ = second_at_ + whole_lines(second.params_bytes);
  plan_ = {sw_ceil_div(pixels_, first.order.pixels), first.plan.cost + second.plan.cost,
           band_at_ + int64_t(band_items_) * first.order.pixels * pixel_bytes_};
}

bool Pair::pays_on(int32_t threads) const {
  const int64_t cost = second_.plan.cost;
  return cost / plan_.items * sw_ceil_div(plan_.items, threads) - cost / threads <= kSaving;
}

void Pair::run(const void *pair, const void *, int32_t begin, int32_t end, void *scratch) {
  const Pair &p = *static_cast<const Pair *>(pair);
  const Member &first = p.first_, &second = p.second_;
  char *const own = static_cast<char *>(scratch);
  sw_tensor &result = copied(first, first.result, own + p.first_at_);
  sw_tensor &operand = copied(second, p.operand_, own + p.second_at_);
  for (int32_t next; begin < end; begin = next) {
    next = begin + sw_ceil_div(end - begin, sw_ceil_div(end - begin, p.band_items_));
    const int32_t pixel = begin * first.order.pixels;
    const int32_t pixel_end = next < p.plan_.items ? next * first.order.pixels : p.pixels_;
    // Where the tensor would start, for these pixels to lie in the band.
    result.data = operand.data =
        reinterpret_cast<void *>(uintptr_t(own + p.band_at_) - uintptr_t(pixel) * p.pixel_bytes_);
    first.job.run(own + p.first_at_, first.job.cached, begin * first.order.items,
                  next * first.order.items, scratch);
    second.job.run(own + p.second_at_, second.job.cached, pixel * second.order.items,
                   pixel_end * second.order.items, scratch);
  }
}

} // namespace stagewise

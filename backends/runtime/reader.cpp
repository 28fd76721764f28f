#include "reader.h"

#include <executorch/runtime/core/exec_aten/util/tensor_util.h>

#include <algorithm>
#include <cstring>

namespace stagewise {
namespace {

using executorch::runtime::Error;

// Reads the shape, and says whether the tensor is dense with its axes in this order. Axes of
// size 1 may sit anywhere.
template <typename Order>
bool is_dense(const executorch::aten::Tensor &tensor, sw_ints &shape, Order axis_at) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  int64_t stride = 1;
  bool dense = true;
  for (int i = shape.count - 1; i >= 0; --i) {
    const int axis = axis_at(i);
    shape.at[axis] = sizes[axis];
    dense &= sizes[axis] == 1 || strides[axis] == stride;
    stride *= sizes[axis];
  }
  return dense || stride == 0;
}

// Kernels multiply sizes in 32 bits, even those of an empty tensor.
bool is_indexable(const executorch::aten::Tensor &tensor) {
  int64_t bytes = tensor.element_size();
  for (const int64_t size : tensor.sizes())
    if (size < 0 || (bytes *= std::max<int64_t>(size, 1)) > INT32_MAX)
      return false;
  return true;
}

size_t bytes_of(const sw_tensor &x) { return size_t(sw_elements(&x)) * x.element_bytes; }

} // namespace

bool overlap(const sw_tensor &a, const sw_tensor &b) {
  const uintptr_t first = uintptr_t(a.data), second = uintptr_t(b.data);
  return std::max(first, second) < std::min(first + bytes_of(a), second + bytes_of(b));
}

Reader::Reader(Stack stack, bool takes_channels_last, std::vector<sw_tensor> &list,
               std::vector<sw_tensor *> &operands)
    : stack_(stack), takes_channels_last_(takes_channels_last), list_(list), operands_(operands) {
  list_.clear(), operands_.clear();
}

bool Reader::require(bool condition, const char *problem) {
  if (!condition && !problem_)
    problem_ = problem;
  return condition;
}

EValue &Reader::take() {
  static EValue none;
  return require(more(), "it has too few arguments") ? *stack_[next_++] : none;
}

int32_t Reader::narrow(int64_t value) {
  require(value > INT32_MIN && value <= INT32_MAX, "an integer does not fit 32 bits");
  return int32_t(value);
}

void Reader::read(int32_t &value) {
  const EValue &from = take();
  if (require(from.isInt() || from.isBool(), "an argument is not an integer"))
    value = from.isInt() ? narrow(from.toInt()) : from.toBool();
}

void Reader::read(float &value) {
  const EValue &from = take();
  if (require(from.isDouble(), "an argument is not a float"))
    value = float(from.toDouble());
}

void Reader::read(sw_ints &list) {
  const EValue &from = take();
  if (!require(from.isIntList(), "an argument is not a list of integers"))
    return;
  const auto values = from.toIntList();
  if (require(values.size() <= SW_MAX_RANK, "a list is too long"))
    for (int64_t value : values)
      list.at[list.count++] = narrow(value);
}

void Reader::read(sw_floats &list) {
  const EValue &from = take();
  if (require(from.isDoubleList() && from.toDoubleList().size() <= SW_MAX_RANK,
              "an argument is not a short list of floats"))
    for (double value : from.toDoubleList())
      list.at[list.count++] = float(value);
}

void Reader::describe(const executorch::aten::Tensor &from, Types type, sw_tensor &to) {
  if (!require(type & admit(from.scalar_type()), "a tensor has the wrong dtype") ||
      !require(from.dim() <= SW_MAX_RANK && is_indexable(from),
               "a tensor has more than 8 axes or 2 GiB"))
    return;
  to.data = from.mutable_data_ptr();
  to.element_bytes = int16_t(from.element_size());
  to.shape.count = int32_t(from.dim());
  to.channels_last = !is_dense(from, to.shape, [](int i) { return i; });
  require(to.data || from.numel() == 0, "a tensor has no memory");
  require(!to.channels_last || (takes_channels_last_ && from.dim() == 4 &&
                                is_dense(from, to.shape, [](int i) { return i ? i % 3 + 1 : 0; })),
          "a tensor is not contiguous");
}

void Reader::read(sw_tensor &tensor, Types type) {
  EValue &from = take();
  if (require(from.isTensor(), "an argument is not a tensor"))
    describe(from.toTensor(), type, tensor);
  operands_.push_back(&tensor);
}

void Reader::read(sw_tensors &list, Types type) {
  const EValue &from = take();
  if (!require(from.isTensorList(), "an argument is not a list of tensors"))
    return;
  for (const auto &tensor : from.toTensorList())
    describe(tensor, type, list_.emplace_back());
  list = {int32_t(list_.size()), list_.data()};
}

void Reader::read_result(sw_tensor &tensor, Types type, const sw_ints *shape) {
  if (!require(stack_.size() >= kResultSlots && stack_[stack_.size() - kResultSlots]->isTensor(),
               "it has no result"))
    return;
  auto &result = stack_[stack_.size() - kResultSlots]->toTensor();
  if (shape) {
    if (std::equal(shape->at, shape->at + shape->count, result.sizes().begin(),
                   result.sizes().end()))
      return;
    if (!require(sw_all_from(shape, int32_t(result.dim()), 0) &&
                     executorch::runtime::resize_tensor(
                         result, {shape->at, size_t(shape->count)}) == Error::Ok,
                 "its result does not fit the memory planned for it"))
      return;
  }
  takes_channels_last_ = false;
  describe(result, type, tensor);
}

bool Reader::separate(Context &context, const sw_tensor &result) {
  bool overlaps = false;
  for (sw_tensor *each : operands_) {
    sw_tensor &operand = *each;
    if (!overlap(operand, result))
      continue;
    overlaps = true;
    auto copy = context.allocate_temp(bytes_of(operand), SW_SCRATCH_ALIGNMENT);
    if (require(copy.ok(), "the temporary allocator has no room for a copy of an input. Give it "
                           "report.temporary_bytes"))
      operand.data = std::memcpy(copy.get(), operand.data, bytes_of(operand));
  }
  return overlaps;
}

} // namespace stagewise

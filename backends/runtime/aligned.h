// Memory of the glue's own, aligned as scratch is.
#pragma once

#include <cstdlib>
#include <memory>

extern "C" {
#include "sw_kernel.h"
}

namespace stagewise {

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};
using Memory = std::unique_ptr<void, Free>;

constexpr int64_t whole_lines(int64_t bytes) {
  return (bytes + SW_SCRATCH_ALIGNMENT - 1) / SW_SCRATCH_ALIGNMENT * SW_SCRATCH_ALIGNMENT;
}

// Null if there is no room.
inline Memory allocate(int64_t bytes) {
  void *memory = nullptr;
  const bool fails =
      bytes > PTRDIFF_MAX / 2 ||
      posix_memalign(&memory, SW_SCRATCH_ALIGNMENT, size_t(whole_lines(bytes ? bytes : 1)));
  return Memory(fails ? nullptr : memory);
}

// A thread's own scratch. It grows to the most that was asked of it.
class Scratch {
public:
  bool reserve(int64_t bytes) {
    if (bytes > bytes_) {
      memory_ = allocate(bytes);
      bytes_ = memory_ ? bytes : 0;
    }
    return bytes <= bytes_;
  }

  void *get() const { return memory_.get(); }

private:
  Memory memory_;
  int64_t bytes_ = 0;
};

} // namespace stagewise

// Runs a one-input model with a fixed temporary pool at an odd address, and prints each kernel.
// usage: pool_runner MODEL.pte INPUT.bin OUTPUT.bin POOL_BYTES
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cstdio>
#include <cstdlib>

#include "stagewise.h"

// The wheel exports these, but leaves their header out.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t count);
};
ThreadPool *get_threadpool();
} // namespace executorch::extension::threadpool

using namespace executorch;

int main(int, char **argv) {
  stagewise_register_kernels();
  stagewise_observe([](const char *kernel, int64_t threads, int64_t scratch_bytes) {
    std::printf("%s %d %d\n", kernel, int(threads), int(scratch_bytes));
  });
  extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(4);
  const uint32_t size = std::atoi(argv[4]);
  auto *pool = static_cast<uint8_t *>(std::aligned_alloc(64, size / 64 * 64 + 128)) + 1;
  extension::Module module(argv[1], extension::Module::LoadMode::File, nullptr, nullptr,
                           std::make_unique<runtime::MemoryAllocator>(size, pool));
  const auto info = module.method_meta("forward")->input_tensor_meta(0);
  const auto input = extension::empty({info->sizes().begin(), info->sizes().end()});
  if (!std::fread(input->mutable_data_ptr(), input->nbytes(), 1, std::fopen(argv[2], "rb")))
    return 2;
  const auto outputs = module.forward(input);
  if (!outputs.ok())
    return 1;
  const auto &output = outputs->at(0).toTensor();
  return !std::fwrite(output.const_data_ptr(), output.nbytes(), 1, std::fopen(argv[3], "wb"));
}

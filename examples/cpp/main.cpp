// Runs a one-input model on raw bytes, and writes its first output and an ETDump profile.
#include <executorch/devtools/etdump/etdump_flatcc.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

using executorch::etdump::ETDumpGen;
using executorch::extension::Module;

static int fail(const char *message) {
  std::cerr << message << "\n";
  return 1;
}

static bool write(const char *path, const void *data, size_t bytes) {
  return bool(
      std::ofstream(path, std::ios::binary).write(static_cast<const char *>(data), bytes).flush());
}

int main(int argc, char **argv) {
  if (argc != 5)
    return fail("usage: run_model MODEL.pte INPUT.bin OUTPUT.bin PROFILE.etdump");
  Module module(argv[1], Module::LoadMode::File, std::make_unique<ETDumpGen>());
  const auto method = module.method_meta("forward");
  if (!method.ok() || method->num_inputs() != 1)
    return fail("cannot load the model, or it does not take one input");

  // The bytes are in the input's memory order, which may be channels-last.
  const auto info = method->input_tensor_meta(0);
  std::ifstream file(argv[2], std::ios::binary);
  std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
  if (bytes.size() != info->nbytes())
    return fail("the input file does not have the size of the model's input");
  const auto input = executorch::extension::make_tensor_ptr(
      {info->sizes().begin(), info->sizes().end()}, bytes.data(),
      {info->dim_order().begin(), info->dim_order().end()}, {}, info->scalar_type());

  const auto outputs = module.forward(input);
  if (!outputs.ok())
    return fail("the model failed");
  const auto &output = outputs->at(0).toTensor();
  const auto profile = static_cast<ETDumpGen *>(module.event_tracer())->get_etdump_data();
  const bool saved = write(argv[3], output.const_data_ptr(), output.nbytes()) &&
                     write(argv[4], profile.buf, profile.size);
  std::free(profile.buf);
  return saved ? 0 : fail("cannot write the results");
}

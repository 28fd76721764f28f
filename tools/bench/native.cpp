// The benchmark's loop without Python, and ExecuTorch's C++ API as C functions for it.
#include <executorch/extension/data_loader/buffer_data_loader.h>
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

using namespace executorch;

namespace {

struct Loaded {
  extension::Module module;
  extension::TensorPtr input;
  runtime::Method *method = nullptr;
};

} // namespace

extern "C" {

// Calls a function of at most eight pointers or sizes, and stops at a status other than 0.
using Word = intptr_t;
int repeat(int (*run)(Word, Word, Word, Word, Word, Word, Word, Word), const Word *x, int count) {
  int status = 0;
  while (!status && count--)
    status = run(x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]);
  return status;
}

// `input` is contiguous float32.
int pte_load(const void *file, size_t bytes, void *input, Loaded **result) {
  Loaded &loaded =
      *(*result = new Loaded{
            extension::Module(std::make_unique<extension::BufferDataLoader>(file, bytes)),
            nullptr});
  const auto method = loaded.module.method("forward");
  if (!method.ok())
    return int(method.error());
  loaded.method = *method;
  const auto info = loaded.method->method_meta().input_tensor_meta(0);
  loaded.input = extension::from_blob(input, {info->sizes().begin(), info->sizes().end()});
  return 0;
}

int pte_run(Loaded *loaded) {
  const runtime::Error error = loaded->method->set_input(*loaded->input, 0);
  return int(error == runtime::Error::Ok ? loaded->method->execute() : error);
}

int pte_output(Loaded *loaded, const void **data) {
  *data = loaded->method->get_output(0).toTensor().const_data_ptr();
  return 0;
}

void pte_free(Loaded *loaded) { delete loaded; }
}

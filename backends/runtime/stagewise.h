// What an application may call in the host library.
#pragma once

#include <cstdint>

extern "C" {
// Registers the kernels with ExecuTorch, in place of any earlier library's. Returns its error code.
int stagewise_register_kernels(void);
// Makes every op run its portable kernel, or use all threads however small it is.
void stagewise_override(int portable, int threaded);
// Has `observer` called before each kernel runs, with one thread's scratch. A pair of kernels
// that run as one job are both reported first, with the job's scratch. Null ends that.
typedef void (*stagewise_observer)(const char *kernel, int64_t threads, int64_t scratch_bytes);
void stagewise_observe(stagewise_observer observer);

// The bytes that are kept from run to run: each call's plan, and its kernel's cache.
int64_t stagewise_kept_bytes(void);
// Frees them, but for calls that are running. A method that runs again makes its own again.
void stagewise_release_all(void);
// Until this thread passes 0, what it starts to keep belongs to `group`, and stays until that is
// released. A group is any other number.
void stagewise_keep_for(int64_t group);
void stagewise_release(int64_t group);
}

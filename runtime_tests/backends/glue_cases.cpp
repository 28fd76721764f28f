// The glue around a made-up op, on stacks laid out by hand so that addresses repeat for certain.
// usage: glue_cases CASE
#include <executorch/extension/threadpool/threadpool_guard.h>
#include <executorch/runtime/kernel/thread_parallel_interface.h>
#include <executorch/runtime/platform/runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <ctime>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "glue.h"

// The wheel exports these, but leaves their header out.
namespace executorch::extension::threadpool {
struct ThreadPool {
  bool _unsafe_reset_threadpool(uint32_t count);
};
ThreadPool *get_threadpool();
} // namespace executorch::extension::threadpool

#define EXPECT(holds) ((holds) ? (void)0 : (std::printf("line %d: %s\n", __LINE__, #holds), fail()))

using namespace stagewise;
using namespace executorch;

namespace {

void fail() { std::fflush(stdout), _exit(1); }

// out = x * weight + offset. The first variant reads the weight from its cache alone.
struct Params {
  sw_tensor x, weight;
  int32_t offset;
  sw_tensor out;
};
const Params &as_params(const void *p) { return *static_cast<const Params *>(p); }

std::atomic<int> checks, fills, plain_runs, worker_runs, pool_runs;
int64_t cache_bytes = 4, cost = 0;
thread_local bool is_caller = false;

sw_plan plan(const void *p) { return {sw_elements(&as_params(p).x), cost, 64}; }

void run(const void *params, const void *cached, int32_t begin, int32_t end, void *scratch) {
  const Params &p = as_params(params);
  plain_runs += !cached, worker_runs += !is_caller;
  // The pool's tasks run under this guard.
  pool_runs += extension::threadpool::NoThreadPoolGuard::is_enabled();
  // Through scratch, so that two threads with the same one would clash.
  volatile int32_t &value = *static_cast<int32_t *>(scratch);
  for (int32_t i = begin; i < end; ++i) {
    value = static_cast<int32_t *>(p.x.data)[i];
    value = value * *static_cast<const int32_t *>(cached ? cached : p.weight.data);
    static_cast<int32_t *>(p.out.data)[i] += value + p.offset;
  }
}

int64_t cache(const void *p, void *memory) {
  if (memory)
    ++fills, *static_cast<int32_t *>(memory) = *static_cast<int32_t *>(as_params(p).weight.data);
  return cache_bytes;
}

sw_tensor &read_all(Reader &reader, void *params) {
  Params &p = *new (params) Params{};
  reader.read(p.x, kAnyType), reader.read(p.weight, kAnyType), reader.read(p.offset);
  return p.out;
}

const char *check(const void *p, sw_ints *shape) {
  ++checks, *shape = as_params(p).x.shape;
  return nullptr;
}

const Variant variants[] = {{true, true, "cached", plan, run, cache},
                            {true, true, "plain", plan, run, nullptr}};
const size_t varying[] = {0, 1, 2, SIZE_MAX}, constants[] = {1, SIZE_MAX};
const Op op = {"scale", sizeof(Params), false, kAnyType, varying, constants,
               false,   read_all,       check, nullptr,  variants};

struct Vector {
  std::vector<int32_t> values = std::vector<int32_t>(4096);
  int32_t size = 4096, stride = 1;
  uint8_t order = 0;
  aten::TensorImpl impl{ScalarType::Int,
                        1,
                        &size,
                        values.data(),
                        &order,
                        &stride,
                        aten::TensorShapeDynamism::DYNAMIC_BOUND};
  EValue value{aten::Tensor(&impl)};
};

struct Method {
  Vector x, weight, out;
  EValue offset{int64_t{0}};
  std::vector<EValue *> stack;

  explicit Method(int32_t factor) { load(factor); }

  // As ExecuTorch would load another model into the same memory.
  void load(int32_t factor) {
    stack = {&x.value, &weight.value, &offset, &out.value, &out.value};
    weight.values[0] = factor;
    for (int32_t i = 0; i < x.size; ++i)
      x.values[i] = i;
  }

  void run() {
    alignas(64) uint8_t pool[64];
    runtime::MemoryAllocator allocator(sizeof pool, pool);
    Context context(nullptr, &allocator);
    is_caller = true;
    std::fill(out.values.begin(), out.values.end(), 0);
    call(context, op, {stack.data(), stack.size()});
    EXPECT(context.failure_state() == runtime::Error::Ok && out.size == x.size);
    for (int32_t i = 0; i < x.size; ++i)
      EXPECT(out.values[i] ==
             x.impl.data<int32_t>()[i] * *weight.impl.data<int32_t>() + offset.toInt());
  }
};

// out = x + offset, as one pixel.
void add_offset(const void *params, const void *, int32_t begin, int32_t end, void *) {
  const Params &p = as_params(params);
  for (int32_t i = begin; i < end; ++i)
    static_cast<int32_t *>(p.out.data)[i] = static_cast<int32_t *>(p.x.data)[i] + p.offset;
}
sw_order order(const void *p) { return {sw_elements(&as_params(p).x), 1}; }
const Variant ordered[] = {{true, true, "ordered", plan, add_offset, nullptr, order}};
const Op shift = {"shift", sizeof(Params), false, kAnyType, varying, constants,
                  false,   read_all,       check, nullptr,  ordered};

// A method of two marked instructions, which run one at a time, as under `Method::step`.
struct PairedMethod {
  Vector x, weight, between, out;
  EValue offsets[2] = {int64_t{1}, int64_t{10}}, nones[3], is_first[2] = {true, false};
  std::vector<EValue *> stacks[2];

  PairedMethod() {
    Vector *const tensors[] = {&x, &between, &out};
    for (int i = 0; i < 2; ++i) {
      EValue *const result = &tensors[i + 1]->value;
      stacks[i] = {&tensors[i]->value, &weight.value, &offsets[i], result, result};
      stacks[i].insert(stacks[i].end(), {nones, nones + 1, nones + 2, &is_first[i]});
    }
  }

  // The pool has room for one call's scratch.
  bool step(int i) {
    alignas(64) uint8_t pool[64];
    runtime::MemoryAllocator allocator(sizeof pool, pool);
    Context context(nullptr, &allocator);
    // Little enough that a pair pays, though one pixel cannot be shared.
    cost = 4000;
    call(context, shift, {stacks[i].data(), stacks[i].size()});
    return context.failure_state() == runtime::Error::Ok;
  }

  // Returns whether the two ran as one job.
  bool run(const std::function<void()> &pause = [] {}) {
    const int32_t last = x.size - 1, value = ++x.values[last];
    between.values[last] = -1;
    EXPECT(step(0));
    pause();
    std::thread([&] { EXPECT(step(1)); }).join();
    EXPECT(out.size == x.size && out.impl.data<int32_t>()[last] == value + 11);
    return between.values[last] == -1;
  }
};

void use_threads(int count) {
  extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(count);
  cost = 1 << 30;
}

void run_until_a_worker_helps(Method &method) {
  for (const int before = worker_runs; worker_runs == before;)
    method.run();
}

const std::map<std::string, std::function<void()>> cases = {
    {"other weights at the same addresses",
     [] {
       Method method(0);
       for (int factor = 1; factor <= 5; ++factor) {
         method.load(factor), method.run(), method.run();
         EXPECT(checks == factor && fills == factor && !plain_runs);
       }
     }},
    {"what changes between runs",
     [] {
       Method method(3);
       method.run();
       method.x.size = 7, method.run();
       method.offset = int64_t{5}, method.run();
       int32_t other[7] = {9, 8, 7};
       method.x.impl.set_data(other), method.run(), method.run();
       stagewise_override(true, false), method.run();
       stagewise_override(false, false), method.run();
       EXPECT(checks == 6 && fills == 1 && plain_runs == 1);
       method.weight.impl.set_data(other), method.run();
       EXPECT(fills == 2);
     }},
    {"a cache that is declined or has no room",
     [] {
       for (const int64_t bytes : {int64_t{-1}, INT64_MAX})
         cache_bytes = bytes, Method(2).run();
       EXPECT(plain_runs == 2 && !fills);
     }},
    {"a record that another method took over",
     [] {
       Method first(2), second(3);
       first.run(), stagewise_release_all();
       EXPECT(stagewise_kept_bytes() == 0);
       second.run();
       EXPECT(first.stack.back() == second.stack.back());
       first.run(), second.run(), first.run();
       EXPECT(fills == 3);
     }},
    {"a hundred models in a row",
     [] {
       cache_bytes = 10 << 20;
       Method busy(2), idle(3), grouped(4);
       stagewise_keep_for(7), grouped.run(), stagewise_keep_for(0), idle.run();
       for (int i = 0; i < 100; ++i) {
         Method(i).run(), busy.run();
         EXPECT(stagewise_kept_bytes() < 171 << 20);
       }
       grouped.run();
       EXPECT(fills == 103);
       idle.run();
       const int64_t kept = stagewise_kept_bytes();
       stagewise_release(7);
       EXPECT(fills == 104 && (kept - stagewise_kept_bytes()) >> 20 == 10);
     }},
    {"live models past the lifetime",
     [] {
       cache_bytes = 100 << 20;
       Method methods[] = {Method(1), Method(2), Method(3), Method(4)};
       for (int round = 0; round < 4; ++round) {
         fills = 0;
         for (Method &each : methods)
           each.run();
         EXPECT(round < 2 || !fills);
       }
     }},
    {"callers at once",
     [] {
       use_threads(4);
       std::vector<std::thread> callers;
       for (int i = 0; i < 4; ++i)
         callers.emplace_back([i] {
           Method method(i);
           for (int n = 0; n < 300; ++n) {
             method.run();
             if (n % 7 == i)
               n % 2 ? stagewise_release_all() : method.load(n);
           }
         });
       for (auto &each : callers)
         each.join();
     }},
    {"more threads than cores",
     [] {
       Method method(3);
       for (const int count : {64, 2, 5}) {
         use_threads(count), run_until_a_worker_helps(method);
         for (int n = 0; n < 100; ++n)
           method.x.size = 1 + n * n % 4096, method.run();
       }
     }},
    {"workers rest and wake",
     [] {
       Method method(3);
       use_threads(3), run_until_a_worker_helps(method);
       usleep(100000);
       const std::clock_t start = std::clock();
       usleep(100000);
       EXPECT(std::clock() - start < CLOCKS_PER_SEC / 50);
       run_until_a_worker_helps(method);
     }},
    {"between ops that use ExecuTorch's pool",
     [] {
       Method method(3);
       use_threads(3);
       while (!pool_runs)
         extension::parallel_for(0, 1, 1, [](int64_t, int64_t) {}), method.run();
       usleep(50000), pool_runs = 0;
       run_until_a_worker_helps(method);
       EXPECT(!pool_runs);
     }},
    {"one thread when asked",
     [] {
       Method method(3);
       stagewise_observe([](const char *, int64_t threads, int64_t) { EXPECT(threads == 1); });
       use_threads(1), method.run(), use_threads(4);
       const extension::threadpool::NoThreadPoolGuard guard;
       method.run();
       EXPECT(!worker_runs);
     }},
    {"a pair whose records or threads go between its steps",
     [] {
       PairedMethod method;
       use_threads(2);
       EXPECT(method.run() && method.run() && method.run(stagewise_release_all));
       method.x.size = 7;
       EXPECT(method.run([] { use_threads(1); }) && !method.run());
     }},
    {"a pair that is given up or fails",
     [] {
       PairedMethod method;
       use_threads(2), method.step(0), use_threads(1);
       EXPECT(!method.run());
       use_threads(2);
       for (int i = 0; i < 2; ++i) {
         const EValue offset = std::exchange(method.offsets[i], 0.5);
         EXPECT(method.step(0) == (i == 1) && (i == 0 || !method.step(1)));
         method.offsets[i] = offset;
         EXPECT(method.run());
       }
     }},
    {"a pair whose result overwrites its input",
     [] {
       PairedMethod method;
       use_threads(2);
       EXPECT(method.run());
       method.out.impl.set_data(method.x.values.data());
       EXPECT(!method.run());
     }},
    {"after fork",
     [] {
       Method method(3);
       use_threads(2), run_until_a_worker_helps(method);
       if (!fork())
         alarm(20), run_until_a_worker_helps(method), Method(4).run(), _exit(0);
       int status = 1;
       wait(&status);
       EXPECT(status == 0);
     }},
};

} // namespace

int main(int, char **argv) {
  alarm(30);
  runtime::runtime_init();
  cases.at(argv[1])();
}

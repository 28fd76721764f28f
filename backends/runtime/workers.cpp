#include "workers.h"

#include <executorch/runtime/kernel/thread_parallel_interface.h>
#ifdef ET_USE_THREADPOOL
#include <executorch/extension/threadpool/threadpool_guard.h>
#endif
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "aligned.h"

namespace stagewise {
namespace {

using namespace std::chrono_literals;

// In cycles: the least share that pays for a hand-over, and what each worker adds to the caller's.
constexpr int64_t kLeastShare = 2000;
constexpr int64_t kCostPerWorker = 500;
// The same least share, on ExecuTorch's pool.
constexpr int64_t kLeastShareOfPool = 12000;
constexpr int32_t kMostThreads = 256;
// A waiting thread keeps its core for this long, and then offers it to any other that is ready.
constexpr auto kBusyWait = 5us;
// It sleeps after this long. Between calls that spans the gap between two runs in a loop, but soon
// leaves the core to ExecuTorch's own threads if one of its ops is running.
constexpr auto kWaitBetweenCalls = 50us, kWaitInCall = 1000us;
// Two cache lines, since some CPUs fetch them in pairs.
constexpr size_t kApart = 128;

// A caller has the workers.
alignas(kApart) std::atomic<bool> are_busy{false};

#ifdef __linux__
int current_core() { return sched_getcpu(); }

// When every core is busy, Linux may wake a worker on its caller's, and leave it there for long.
void leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed))
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (!sched_setaffinity(0, sizeof others, &others))
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_core() { return -1; }
void leave_core(int) {}
#endif

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Returns false once it is time to sleep instead.
template <typename Condition> bool spin_until(Condition holds) {
  const auto holds_soon = [&] {
    for (int i = 0; i < 32; ++i, relax())
      if (holds())
        return true;
    return false;
  };
  if (holds_soon())
    return true;
  for (const auto start = std::chrono::steady_clock::now(); !holds_soon();) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > kWaitInCall || (waited > kWaitBetweenCalls && !are_busy))
      return false;
    if (waited > kBusyWait)
      std::this_thread::yield();
  }
  return true;
}

// Whichever of the worker and the caller takes a posted share first runs it.
class Worker {
public:
  Worker() {
    pthread_t thread;
    const auto start = [](void *self) -> void * { static_cast<Worker *>(self)->serve(); };
    // Without a thread it is always late.
    if (!pthread_create(&thread, nullptr, start, this))
      pthread_detach(thread);
  }

  bool reserve(int64_t scratch_bytes) { return scratch_.reserve(scratch_bytes); }
  void *scratch() const { return scratch_.get(); }

  void post(const Job &job, int32_t begin, int32_t end) {
    job_ = job, begin_ = begin, end_ = end;
    state_.store(kPosted, std::memory_order_release);
    // With no fence this may miss a worker that is just falling asleep, which is then only late.
    if (is_asleep_.load(std::memory_order_relaxed)) {
      std::unique_lock lock(mutex_);
      is_asleep_ = false;
      callers_core_ = current_core();
      lock.unlock();
      woken_.notify_one();
    }
  }

  void run_if_posted(void *scratch) {
    if (take())
      run(scratch);
  }

  void wait() {
    const auto is_done = [&] { return state_.load(std::memory_order_acquire) == kDone; };
    // Sleeping frees this core for a worker that has lost its own.
    if (!spin_until(is_done))
      while (!is_done())
        std::this_thread::sleep_for(20us);
  }

private:
  enum State : int32_t { kDone, kPosted, kTaken };

  bool take() {
    State posted = kPosted;
    return state_.load(std::memory_order_relaxed) == kPosted &&
           state_.compare_exchange_strong(posted, kTaken, std::memory_order_acquire);
  }

  void run(void *scratch) {
    job_.run(job_.params, job_.cached, begin_, end_, scratch);
    state_.store(kDone, std::memory_order_release);
  }

  [[noreturn]] void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      woken_.wait(lock, [&] { return !is_asleep_; });
      const int callers_core = callers_core_;
      lock.unlock();
      leave_core(callers_core);
      while (spin_until([&] { return take(); }))
        run(scratch());
      is_asleep_ = true;
    }
  }

  // A hand-over moves this one cache line.
  alignas(kApart) std::atomic<State> state_{kDone};
  int32_t begin_ = 0, end_ = 0;
  Job job_{};

  alignas(kApart) std::atomic<bool> is_asleep_{true};
  int callers_core_ = -1;
  // Its own, so that it stays in its core's cache from layer to layer.
  Scratch scratch_;
  std::mutex mutex_;
  std::condition_variable woken_;
};

// They start when first needed, and last as long as the process.
Worker *workers[kMostThreads - 1];

// A child of fork has none of its parent's threads.
[[maybe_unused]] const int forgets_workers = pthread_atfork(nullptr, nullptr, [] {
  std::fill(std::begin(workers), std::end(workers), nullptr);
  are_busy = false;
});

// How many of the first `count` workers have this much scratch.
int32_t enlist(int32_t count, int64_t scratch_bytes) {
  for (int32_t i = 0; i < count; ++i) {
    if (!workers[i])
      workers[i] = new Worker;
    if (!workers[i]->reserve(scratch_bytes))
      return i;
  }
  return count;
}

#ifdef ET_USE_THREADPOOL
int64_t pool_size() {
  using namespace executorch::extension;
  return threadpool::NoThreadPoolGuard::is_enabled() ? 1 : get_thread_count();
}

// After an op of ExecuTorch's, the threads of its pool spin for milliseconds, on the cores that the
// workers need. So a model that has such ops between ours runs all its calls on that pool. Its
// `parallel_for` shows itself by setting the calling thread's number, which is 0 as a rule.
class PoolWatch {
public:
  bool is_pool_in_use() {
    const auto now = std::chrono::steady_clock::now();
    if (executorch::extension::get_thread_num() != kUntouched && now - last_call_ < kRecent)
      last_use_ = now;
    last_call_ = now;
    reset();
    return now - last_use_ < kRecent;
  }
  static void reset() { executorch::extension::set_thread_num(kUntouched); }

private:
  // A number that a pool of two or more may leave there too.
  static constexpr int64_t kUntouched = 1;
  static constexpr auto kRecent = 20ms;
  std::chrono::steady_clock::time_point last_call_, last_use_;
};
#else
int64_t pool_size() { return 1; }
struct PoolWatch {
  bool is_pool_in_use() { return false; }
  static void reset() {}
};
#endif

} // namespace

Team team_for(int32_t items, int64_t cost) {
  const int64_t size = items < 2 || cost < 2 * kLeastShare ? 1 : pool_size();
  if (size < 2)
    return {1, false};
  static thread_local PoolWatch watch;
  const bool is_pool = watch.is_pool_in_use();
  const int64_t shares = cost / (is_pool ? kLeastShareOfPool : kLeastShare);
  // The call takes `cost / n + n * kCostPerWorker`, which is least at this root.
  const auto best = int64_t(std::sqrt(double(cost) / kCostPerWorker));
  const int64_t threads = std::min<int64_t>({size, kMostThreads, items, shares, best});
  return {int32_t(std::max<int64_t>(threads, 1)), is_pool};
}

void run_items(const Job &job, const sw_plan &plan, Team team, void *scratch) {
  if (team.threads == 1 || are_busy.exchange(true, std::memory_order_acquire))
    return job.run(job.params, job.cached, 0, plan.items, scratch);
  const int32_t count = enlist(team.threads - 1, plan.scratch_bytes);
  // Rounded up, since the caller starts first.
  const auto start = [&](int64_t n) { return int32_t((plan.items * n + count) / (count + 1)); };
  if (team.is_pool) {
    // It fails only for a bad range.
    (void)executorch::extension::parallel_for(0, count + 1, 1, [&](int64_t first, int64_t last) {
      job.run(job.params, job.cached, start(first), start(last),
              first ? workers[first - 1]->scratch() : scratch);
    });
    PoolWatch::reset();
  } else {
    for (int32_t i = 0; i < count; ++i)
      workers[i]->post(job, start(i + 1), start(i + 2));
    job.run(job.params, job.cached, 0, start(1), scratch);
    for (int32_t i = count; i--;)
      workers[i]->run_if_posted(scratch);
    for (int32_t i = 0; i < count; ++i)
      workers[i]->wait();
  }
  are_busy.store(false, std::memory_order_release);
}

} // namespace stagewise

#include "workers.h"

#include <executorch/runtime/kernel/thread_parallel_interface.h>
#ifdef ET_USE_THREADPOOL
#include <executorch/extension/threadpool/threadpool_guard.h>
#endif
#include <pthread.h>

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
constexpr int64_t kLeastShare = 3000;
constexpr int64_t kCostPerWorker = 500;
constexpr int32_t kMostThreads = 256;
// A waiting thread keeps its core for the first of these, then offers it to any other thread that
// is ready, and after the second it sleeps. That spans the gap between two runs in a loop.
constexpr auto kBusyWait = 5us, kPoliteWait = 500us;
// Two cache lines, since some CPUs fetch them in pairs.
constexpr size_t kApart = 128;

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
    if (waited > kPoliteWait)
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

  bool reserve(int64_t scratch_bytes) {
    if (scratch_bytes > scratch_bytes_) {
      scratch_ = allocate(scratch_bytes);
      scratch_bytes_ = scratch_ ? scratch_bytes : 0;
    }
    return scratch_bytes <= scratch_bytes_;
  }

  void post(const Job &job, int32_t begin, int32_t end) {
    job_ = job, begin_ = begin, end_ = end;
    state_.store(kPosted, std::memory_order_release);
    // With no fence this may miss a worker that is just falling asleep, which is then only late.
    if (is_asleep_.load(std::memory_order_relaxed)) {
      std::unique_lock lock(mutex_);
      is_asleep_ = false;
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
      while (spin_until([&] { return take(); }))
        run(scratch_.get());
      std::unique_lock lock(mutex_);
      is_asleep_ = true;
      woken_.wait(lock, [&] { return !is_asleep_; });
    }
  }

  // A hand-over moves this one cache line.
  alignas(kApart) std::atomic<State> state_{kDone};
  int32_t begin_ = 0, end_ = 0;
  Job job_{};

  alignas(kApart) std::atomic<bool> is_asleep_{false};
  // Its own, so that it stays in its core's cache from layer to layer.
  Memory scratch_;
  int64_t scratch_bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable woken_;
};

// They start when first needed, and last as long as the process.
Worker *workers[kMostThreads - 1];
alignas(kApart) std::atomic<bool> are_busy{false};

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

int64_t pool_size() {
#ifdef ET_USE_THREADPOOL
  if (executorch::extension::threadpool::NoThreadPoolGuard::is_enabled())
    return 1;
#endif
  return executorch::extension::get_thread_count();
}

} // namespace

int32_t threads_for(int32_t items, int64_t cost) {
  if (items < 2 || cost < 2 * kLeastShare)
    return 1;
  const int64_t most = std::min<int64_t>({pool_size(), kMostThreads, items, cost / kLeastShare});
  // The call takes `cost / n + n * kCostPerWorker`, which is least at this root.
  return int32_t(most <= 2 ? std::max<int64_t>(most, 1)
                           : std::min<double>(most, std::sqrt(double(cost) / kCostPerWorker)));
}

void run_items(const Job &job, const sw_plan &plan, int32_t threads, void *scratch) {
  if (threads == 1 || are_busy.exchange(true, std::memory_order_acquire))
    return job.run(job.params, job.cached, 0, plan.items, scratch);
  const int32_t count = enlist(threads - 1, plan.scratch_bytes);
  // Rounded up, since the caller starts first.
  const auto start = [&](int64_t n) { return int32_t((plan.items * n + count) / (count + 1)); };
  for (int32_t i = 0; i < count; ++i)
    workers[i]->post(job, start(i + 1), start(i + 2));
  job.run(job.params, job.cached, 0, start(1), scratch);
  for (int32_t i = count; i--;)
    workers[i]->run_if_posted(scratch);
  for (int32_t i = 0; i < count; ++i)
    workers[i]->wait();
  are_busy.store(false, std::memory_order_release);
}

} // namespace stagewise

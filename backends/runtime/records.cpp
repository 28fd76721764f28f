#include "records.h"

#include <pthread.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "stagewise.h"

namespace stagewise {

// Its `call` is freed, but a record is only ever reused, so a method may point at it for good.
struct Record {
  Record() { marker.payload.copyable_union.as_int = intptr_t(this); }

  // What the stack points at: a None that holds its record's address, as none of a file's does.
  EValue marker;
  // The stack whose record it is, or the record itself during a lease, or null if it is free.
  std::atomic<const void *> owner{nullptr};
  std::atomic<int64_t> last_run{0};
  std::unique_ptr<Call> call;
  int64_t bytes = 0, group = 0;
  // Its instruction has had no record before.
  bool is_first = false;
};

namespace {

// Nothing says when a method is gone. So a record of no group is freed once new methods have taken
// this much since its last run. Making one again does not count, so live methods, however large,
// never go on evicting one another.
constexpr int64_t kLifetime = int64_t{128} << 20;
constexpr int64_t kSweepInterval = kLifetime / 16;

// The clock of that lifetime: all the bytes that such methods have ever taken.
std::atomic<int64_t> now{0};
std::atomic<int64_t> kept_bytes{0};
thread_local int64_t current_group = 0;

class Records {
public:
  // Never destroyed, since a thread may run a method while the process exits.
  static Records &all() {
    static Records &records = *new Records;
    return records;
  }

  Record *lease_new(bool is_first) {
    const std::lock_guard lock(mutex_);
    if (free_.empty())
      free_.push_back(&records_.emplace_back());
    Record *record = free_.back();
    free_.pop_back();
    record->owner = record;
    record->call = std::make_unique<Call>();
    record->group = current_group;
    record->is_first = is_first;
    return record;
  }

  template <typename Condition> void release_if(Condition condition) {
    const std::lock_guard lock(mutex_);
    for (Record &record : records_) {
      const void *owner = record.owner;
      if (!owner || owner == &record || !condition(record) ||
          !record.owner.compare_exchange_strong(owner, nullptr))
        continue;
      record.call.reset();
      kept_bytes -= record.bytes;
      record.bytes = 0;
      free_.push_back(&record);
    }
  }

private:
  Records() {
    const auto unlock = [] { all().mutex_.unlock(); };
    pthread_atfork([] { all().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::deque<Record> records_;
  std::vector<Record *> free_;
};

Record *record_behind(const EValue &value) {
  return value.isNone() && value.payload.copyable_union.as_int == intptr_t(&value)
             ? reinterpret_cast<Record *>(value.payload.copyable_union.as_int)
             : nullptr;
}

template <typename T> int64_t bytes_of(const std::vector<T> &each) {
  return each.capacity() * sizeof(T);
}

} // namespace

Lease::Lease(Stack stack) : stack_(stack) {
  // A stack that is too short is refused, once it is read.
  EValue **slot = stack.size() >= kResultSlots ? stack.end() - 1 : nullptr;
  record_ = slot ? record_behind(**slot) : nullptr;
  const void *owner = stack.data();
  if (!record_ || !record_->owner.compare_exchange_strong(owner, record_)) {
    record_ = Records::all().lease_new(!record_);
    if (slot)
      *slot = &record_->marker;
  }
  call_ = record_->call.get();
}

Lease::~Lease() {
  record_->last_run.store(now, std::memory_order_relaxed);
  // An empty stack may have no address, and null would mean that the record is free.
  record_->owner.store(stack_.empty() ? static_cast<void *>(&now) : stack_.data(),
                       std::memory_order_release);
}

void Lease::count_bytes() {
  int64_t bytes = sizeof(Call) + bytes_of(call_->params) + bytes_of(call_->list) +
                  bytes_of(call_->arguments) + bytes_of(call_->constants) +
                  bytes_of(call_->operands) + bytes_of(call_->choices);
  for (const Choice &choice : call_->choices)
    bytes += choice.cache_bytes;
  const int64_t added = bytes - record_->bytes;
  if (!added)
    return;
  record_->bytes = bytes;
  kept_bytes += added;
  if (added < 0 || !record_->is_first || record_->group)
    return;
  const int64_t time = now += added;
  if (time / kSweepInterval != (time - added) / kSweepInterval)
    Records::all().release_if(
        [&](const Record &each) { return !each.group && time - each.last_run > kLifetime; });
}

} // namespace stagewise

using stagewise::Record;

int64_t stagewise_kept_bytes(void) { return stagewise::kept_bytes; }

void stagewise_release_all(void) {
  stagewise::Records::all().release_if([](const Record &) { return true; });
}

void stagewise_keep_for(int64_t group) { stagewise::current_group = group; }

void stagewise_release(int64_t group) {
  stagewise::Records::all().release_if([&](const Record &each) { return each.group == group; });
}

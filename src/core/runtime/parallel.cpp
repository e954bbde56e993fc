#include "core/runtime/parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "core/runtime/interrupt.h"
#include "core/runtime/openmp.h"
#include "core/runtime/system.h"
#include "rowfold/runtime.h"

namespace rowfold {
namespace {

// ThreadSanitizer sees a race only between ranges that two threads really took. So under it every
// job is shared out, however small, and no thread can take another's ranges by starting first.
#ifdef ROWFOLD_SANITIZE_THREADS
constexpr bool kSeeksRaces = true;
#else
constexpr bool kSeeksRaces = false;
#endif

// Some 20 microseconds of work: less than that does not pay for waking a thread, least of all
// on a machine whose cores are busy.
constexpr int64_t kBytesPerThread = kSeeksRaces ? 1 : int64_t{1} << 20;

// The last range to finish idles the other threads for at most about 1/64 of the job.
int64_t range_length(int64_t count, int threads) {
  constexpr int64_t kRangesPerThread = 64;
  return std::max<int64_t>(1, count / (threads * kRangesPerThread));
}

// Stores that bypass the cache need a fence of their own before another thread may read them.
void publish_streaming_stores() {
#ifdef __SSE2__
  __builtin_ia32_sfence();
#endif
}

class RangeQueue {
 public:
  RangeQueue(int64_t count, int threads) : count_(count), grain_(range_length(count, threads)) {}

  void drain(const RangeBody& body) {
    const int thread = next_thread_.fetch_add(1, std::memory_order_relaxed);
    for (;;) {
      const int64_t begin = next_.fetch_add(grain_, std::memory_order_relaxed);
      if (begin >= count_) return publish_streaming_stores();
      body(begin, std::min(begin + grain_, count_), thread);
    }
  }

 private:
  int64_t count_;
  int64_t grain_;
  std::atomic<int64_t> next_{0};
  std::atomic<int> next_thread_{0};
};

void deal_in_turn(int64_t count, int threads, const RangeBody& body) {
  const int64_t grain = range_length(count, threads);
  const auto take_turns = [=](int thread) {
    for (int64_t begin = thread * grain; begin < count; begin += threads * grain) {
      body(begin, std::min(begin + grain, count), thread);
    }
  };
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (int thread = 1; thread < threads; ++thread) workers.emplace_back(take_turns, thread);
  take_turns(0);
  for (std::thread& worker : workers) worker.join();
}

// Runs `work` on up to `count` new threads: as many as the system has room for.
template <class F>
std::vector<std::thread> start_threads(int count, const F& work) noexcept {
  std::vector<std::thread> started;
  try {
    started.reserve(count);
    while (std::ssize(started) < count) started.emplace_back(work);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // Those that did start share the work.
  }
  return started;
}

// OpenMP ends the process if it cannot start a thread. So before a caller's team grows, as many
// threads are started on trial.
int startable(int threads) {
  thread_local int team = 1;
  if (threads <= team) return threads;
  std::mutex gate;  // Keeps them all alive at once.
  std::unique_lock closed(gate);
  std::vector trials = start_threads(threads - team, [&] { const std::lock_guard passing(gate); });
  closed.unlock();
  for (std::thread& trial : trials) trial.join();
  return team += static_cast<int>(trials.size());
}

std::atomic<int>& default_threads() {
  static std::atomic<int> threads{system::usable_cpus()};
  return threads;
}

}  // namespace

int num_threads() {
  return default_threads();
}

void set_num_threads(int threads) {
  constexpr int kMaxThreads = 4096;
  if (threads < 1 || threads > kMaxThreads) {
    throw std::invalid_argument("threads must be from 1 to 4096, got " + std::to_string(threads));
  }
  default_threads() = threads;
}

int threads_for(int64_t bytes, int threads) {
  return static_cast<int>(std::clamp<int64_t>(bytes / kBytesPerThread, 1, std::max(threads, 1)));
}

void parallel_for_portable(int64_t count, int threads, RangeBody body) {
  RangeQueue queue(count, threads);
  std::vector<std::thread> workers = start_threads(threads - 1, [&] { queue.drain(body); });
  queue.drain(body);
  for (std::thread& worker : workers) worker.join();
}

void parallel_for(int64_t count, int threads, RangeBody body) {
  if (count <= 0) return;
  if (Interruptible::is_active()) return Interruptible::loop(count, threads, body);
  threads = static_cast<int>(std::min<int64_t>(threads, count));
  // libgomp would wait for ever on the threads that a fork left behind.
  if (threads <= 1 || system::is_forked_child()) {
    body(0, count, 0);
    return publish_streaming_stores();
  }
  if (kSeeksRaces) return deal_in_turn(count, threads, body);
  // There is no telling whether that fork left any behind.
  if (system::was_forked_before_loading() || !openmp::is_available()) {
    return parallel_for_portable(count, threads, body);
  }
  threads = startable(threads);
  RangeQueue queue(count, threads);
  auto drain = [&] { queue.drain(body); };
  openmp::run(threads, [](void* state) { (*static_cast<decltype(drain)*>(state))(); }, &drain);
}

void parallel_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task) {
  std::mutex mutex;
  std::exception_ptr failure;
  parallel_for(count, threads, [&](int64_t first, int64_t last, int thread) {
    try {
      for (int64_t i = first; i < last; ++i) task(i, thread);
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex);
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace rowfold

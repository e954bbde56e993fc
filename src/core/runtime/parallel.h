// The one way in which rowfold starts threads.
#pragma once

#include <cstdint>
#include <functional>

namespace rowfold {

/// A borrowed callable: body(begin, end, thread). It must not throw.
class RangeBody {
 public:
  template <class F>
  RangeBody(const F& body)  // NOLINT(google-explicit-constructor)
      : body_(&body), call_([](const void* erased, int64_t begin, int64_t end, int thread) {
          (*static_cast<const F*>(erased))(begin, end, thread);
        }) {}
  void operator()(int64_t begin, int64_t end, int thread) const {
    call_(body_, begin, end, thread);
  }

 private:
  const void* body_;
  void (*call_)(const void*, int64_t, int64_t, int);
};

/// Covers [0, count) with ranges, which threads numbered below `threads` take as they fall idle.
/// Where the ranges begin depends on `threads`, so no result may depend on that.
void parallel_for(int64_t count, int threads, RangeBody body);

/// Calls task(i, thread) for each i below `count`. Tasks may throw, as those that take memory do.
void parallel_tasks(int64_t count, int threads, const std::function<void(int64_t, int)>& task);

/// What parallel_for does without OpenMP: the same on std::thread.
void parallel_for_portable(int64_t count, int threads, RangeBody body);

/// How many of `threads` are worth waking for a job that moves about `bytes`.
int threads_for(int64_t bytes, int threads);

}  // namespace rowfold

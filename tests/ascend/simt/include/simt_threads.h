// What joins the two emulators, and counts what SIMT threads do to memory.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "ascend/simt/layout.h"

namespace npu {

struct Place;

/// A core has only as much of its unified buffer as the grid names.
void launch(const rowfold::ascend::simt::Grid& grid, const std::function<void()>& kernel);

/// Runs one block on the calling core, and throws a Fault if it fails.
void run_threads(unsigned threads, const std::function<void()>& thread);

/// Hands floats of the unified buffer to threads. It counts as a vector instruction's write.
float* lend(const Place& place, int64_t count);

/// The caller resets these.
struct ThreadCounts {
  int64_t calls = 0;
  int64_t swaps = 0;  ///< This and the adds are atomics in global memory.
  int64_t adds = 0;
  int64_t float_adds = 0;
  int64_t ub_atomics = 0;

  int64_t global_atomics() const { return swaps + adds + float_adds; }
};

ThreadCounts& thread_counts();

enum class Access : uint8_t { kLoad, kStore, kSwap, kAdd, kFloatAdd };

/// Counts an access to a word, and returns where the word really is.
void* reach_word(void* address, Access access);

template <class T>
T* reach(T* address, Access access) {
  static_assert(sizeof(T) == 4);
  return static_cast<T*>(reach_word(address, access));
}

/// Counts the loads and stores of each word of an array. A kernel gets an address that faults
/// unless it goes through reach(), so no access is missed.
class Watch {
 public:
  Watch(void* words, int64_t count);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  void* const words;
  void* const address;  ///< Null if there are no words.
  std::vector<int> loads;
  std::vector<int> stores;
};

}  // namespace npu

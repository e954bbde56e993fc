// An emulator of an Ascend 910B's vector cores: what a test sees of it.
//
// It runs each instruction at once, and checks that the real, asynchronous pipes would have been
// bound to give the same result. docs/ascend.md lists the rules. It says nothing about speed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

namespace npu {

/// A broken rule.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Hardware {
  int cores = 48;
  int64_t ub_bytes = int64_t{192} * 1024;
};

/// What the next launch runs on.
Hardware& hardware();

struct Allocation;

/// Global memory, aligned to a cache line. It starts as NaN, and kernels can reach no other.
class Memory {
 public:
  explicit Memory(int64_t bytes);
  template <class T>
  explicit Memory(const std::vector<T>& values) : Memory(values.size() * sizeof(T)) {
    std::copy(values.begin(), values.end(), reinterpret_cast<T*>(data()));
  }

  /// Null if there are no bytes.
  uint8_t* data() const;
  int64_t size() const;
  std::vector<float> floats() const;
  /// How much each core of the latest launch copied from here, or to here.
  const std::vector<int64_t>& bytes_loaded() const;
  const std::vector<int64_t>& bytes_stored() const;

 private:
  std::shared_ptr<Allocation> allocation_;
};

/// Of the latest launch, over all its cores.
struct Counts {
  int64_t vector_calls = 0;
  int64_t vector_repeats = 0;  ///< Of 64 floats each.
  int64_t scalar_reads = 0;    ///< Of global memory.
  int64_t loads = 0;
  int64_t stores = 0;
  int64_t deepest_queue = 0;
};

Counts& counts();

/// Runs `kernel` on each of `cores` cores, and throws the first Fault.
void launch(int64_t cores, const std::function<void()>& kernel);

}  // namespace npu

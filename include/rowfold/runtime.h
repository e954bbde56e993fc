// How an operation runs: its threads, its workspace and the CPU back end.
#pragma once

#include <string_view>
#include <vector>

#include "rowfold/memory.h"

namespace rowfold {

/// The default thread count: at first, the number of CPUs that this process may use.
int num_threads();
void set_num_threads(int threads);

/// What a call may use. While it is deterministic, results never depend on it.
struct Context {
  int threads = num_threads();
  /// Gives an operation its workspace, which is returned before the call ends, and a new Graph
  /// its arrays. It has to be of the graph's device.
  Allocator* allocator = &host_pool();
  void* stream = nullptr;  ///< The cudaStream_t on which a CUDA graph's work is queued.
  /// If false, kernels may be chosen by timing them, and need not give the same bits twice.
  bool deterministic = true;
  /// On a GPU: host memory that the device can reach. While it is not 0, results are NaN.
  int* stale_flag = nullptr;
};

/// The CPU back ends that this build and this processor can run, slowest first:
/// "reference", "baseline", then any of "avx2" and "avx512". On aarch64 the baseline is "neon".
std::vector<std::string_view> backends();

/// The back end in use: the last of backends(), unless ROWFOLD_BACKEND or set_backend names one.
std::string_view backend();
void set_backend(std::string_view name);

}  // namespace rowfold

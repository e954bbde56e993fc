// The CUDA back end is a library of its own, so that the core needs no driver. It links nothing of
// the core's, and exports one function.
#pragma once

#include <array>
#include <atomic>

#include "core/kernels.h"
#include "core/planner.h"

namespace rowfold {

/// Raise it when anything that crosses this boundary changes.
inline constexpr int kCudaBackendVersion = 6;

/// The ways in which a sum, an attention or a table's update can run.
enum class CudaPath : uint8_t {
  kRows,      ///< Our own sweep over the rows, which serves every call.
  kCusparse,  ///< Sums without edge weights, in float32 or float64.
  kTiles,     ///< Dot attention in half types, on tensor cores.
  kSorted,    ///< The reproducible update. These two follow the context, not a preference.
  kSortFree,
  kAuto,
};

/// For tests and benchmarks.
struct CudaPaths {
  /// Taken wherever it can serve the call, whatever the rule or the tuner would choose.
  std::atomic<CudaPath> preferred{CudaPath::kAuto};
  std::array<std::atomic<int64_t>, static_cast<size_t>(CudaPath::kAuto)> runs{};

  void count(CudaPath path) { ++runs[static_cast<size_t>(path)]; }
};

/// A fingerprint has a word for each stretch of this many columns.
inline constexpr int64_t kFingerprintColumns = 512;

struct CudaBackend {
  int version;
  int toolkit_version;  ///< 1000 * major + 10 * minor.
  const char* architectures;
  Planner planner;
  Kernels kernels;
  CudaPaths* paths;
  /// Writes the fingerprint of indices in one or two dimensions. If it `compares` instead, a
  /// difference sets the context's `stale_flag`. It never waits.
  void (*fingerprint)(const ArrayView& indices, uint64_t* words, bool compares, const Context&);
};

void register_cuda_backend(const CudaBackend& backend);
/// Throws if none is registered.
const CudaBackend& cuda_backend();

}  // namespace rowfold

extern "C" [[gnu::visibility("default")]] const rowfold::CudaBackend* rowfold_cuda_backend();

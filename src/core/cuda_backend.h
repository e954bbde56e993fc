// The CUDA back end is a library of its own, so that the core needs no driver. It links nothing of
// the core's, and exports one function.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "core/kernels.h"
#include "core/planner.h"

namespace rowfold {

/// Raise it when anything that crosses this boundary changes.
inline constexpr int kCudaBackendVersion = 7;

/// The ways in which a sum, an attention, a table's update or a message can run.
enum class CudaPath : uint8_t {
  kRows,      ///< Our own sweep over the rows, which serves every call.
  kCusparse,  ///< Sums without edge weights, in float32 or float64.
  kTiles,     ///< Dot attention in half types, on tensor cores.
  kSorted,    ///< The reproducible update. These two follow the context, not a preference.
  kSortFree,
  kCompiled,  ///< A kernel that was generated for a message.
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

/// See python/rowfold/_compiler/cuda_source.py.
struct CompiledMessage {
  void* kernel;
  int lanes;  ///< That share a row.
  int64_t state_bytes;
  int64_t totals_bytes;
  int64_t shared_bytes;
};

/// Clouds of points, whose coordinates lie [dims, count].
struct PointColumns {
  const void* coordinates;
  bool is_double;
  int64_t dims;
  int64_t count;
  const int64_t* starts;  ///< [clouds + 1]
  int64_t clouds;
};

/// It runs twice. Without `found`, it writes how many neighbours query q has to places[q + 1]. Once
/// those are summed up, it writes the neighbours from found[places[q]] on, the nearest first.
struct DeviceSearch {
  PointColumns points;
  PointColumns queries;
  int64_t most;
  double radius;
  bool skips_self;
  int64_t* places;
  int64_t* found;
  void* distances;  ///< A workspace, as long as `found`.
};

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
  /// Fills a float matrix with NaN if the context's `stale_flag` is set.
  void (*spoil)(const ArrayView& result, const Context&);
  /// The kernel in an image of machine code. It serves every device of that architecture.
  void* (*load_message)(const void* image, const Context&);
  /// The arrays are trusted, and have two dimensions and dense rows.
  void (*run_message)(const CompiledMessage&, const PlanView&, std::span<const ArrayView>,
                      const Context&);
  void (*search)(const DeviceSearch&, const Context&);
  /// As sample_farthest in core/neighbors.h.
  void (*farthest)(const PointColumns&, const int64_t* places, int64_t* chosen, const Context&);
};

void register_cuda_backend(const CudaBackend& backend);
/// Throws if none is registered.
const CudaBackend& cuda_backend();

}  // namespace rowfold

extern "C" [[gnu::visibility("default")]] const rowfold::CudaBackend* rowfold_cuda_backend();

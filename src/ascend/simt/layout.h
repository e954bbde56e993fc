// What the host and the SIMT kernels agree on. Like all of this folder, it is C++17.
#pragma once

#include <cstdint>

namespace rowfold::ascend::simt {

/// As in rowfold::Pooling.
constexpr int32_t kSum = 0;
constexpr int32_t kMean = 1;
constexpr int32_t kNone = 2;

/// A launch names how much of the unified buffer it takes, since the rest is the threads' cache.
struct Grid {
  uint32_t cores;
  uint32_t ub_bytes;
};

/// Where a feature's table lies among all tables, and its columns in a pooled output.
struct Feature {
  int64_t first_row;
  int64_t rows;
  int64_t first_weight;
  int64_t dim;
  int64_t first_column;
};

/// All that is needed to add a lookup's gradient, so that no later pass has to search for its bag.
struct Record {
  int64_t grad_offset;
  float factor;  ///< Its weight, over the length of its bag if the pooling is a mean.
  int32_t feature;
};

constexpr uint32_t kMostListed = 14;

/// The repeats that a row's owner sums with its own gradient. The others *spill*.
struct Repeats {
  uint32_t count;        ///< With those that spill.
  uint32_t first_spill;  ///< Where those lie side by side in Problem::spills.
  uint32_t positions[kMostListed];
};

}  // namespace rowfold::ascend::simt

// Queues the Atlas 350's embedding backward pass on an aclrtStream, for C++ callers. It follows the
// design of fbgemm-ascend: the device finds the repeated rows, so the host never reads a batch.
// A row's gradients are summed in no fixed order, so the last bits vary from run to run.
//
// Every pointer is to device memory. Arrays are contiguous, and laid out as in rowfold/embedding.h.
// A bad argument throws std::invalid_argument before anything is queued.
#pragma once

#include <vector>

#include "ascend/simt/layout.h"
#include "ascend/tiling.h"

namespace rowfold::ascend::simt {

struct TableShape {
  int64_t rows = 0;
  int64_t dim = 0;
};

/// A model's tables. It is the same for every batch.
struct Tables {
  /// `feature_tables` has the table of each feature. Features may share one.
  Tables(const std::vector<TableShape>& shapes, const std::vector<int64_t>& feature_tables);

  std::vector<Feature> features;  ///< To be copied to the device, once.
  int64_t total_rows = 0;
  int64_t first_rows = 0;  ///< Of the first table.
  int64_t width = 0;       ///< The largest of the features' dims.
  int64_t out_width = 0;   ///< Their sum.
};

int64_t workspace_bytes(const Tables& tables, int64_t num_ids);

struct UpdateLaunch {
  const void* features = nullptr;
  int64_t num_ids = 0;
  int64_t batch_size = 0;   ///< The bags of each feature.
  int64_t index_bytes = 8;  ///< Whether ids and offsets are int32 or int64.
  int64_t pooling = kSum;
  int64_t frozen_row = -1;  ///< This row of the first table is never updated.
  const void* ids = nullptr;
  const void* offsets = nullptr;
  const void* grad_out = nullptr;        ///< This and the four below are float32.
  const void* sample_weights = nullptr;  ///< Optional.
  void* weights = nullptr;
  void* first_state = nullptr;
  void* second_state = nullptr;
  void* owners = nullptr;  ///< int32 [all rows] of zeros, which are zeros again afterwards.
  /// Optional: int32 [1]. An id is skipped, and adds 1, if it is outside its table, in no bag, or
  /// in a bag that reaches outside the ids. It still counts in the length of a mean. Where offsets
  /// decrease, an id that several bags cover is taken once at most, and may go uncounted.
  void* num_skipped = nullptr;
  void* workspace = nullptr;  ///< Of workspace_bytes(tables, num_ids), on a 64-byte line.
};

void launch_update(const Chip& chip, const Tables& tables, const StepOptions& options,
                   const UpdateLaunch& args, void* stream);

}  // namespace rowfold::ascend::simt

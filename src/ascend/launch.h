// Queues the kernels on an aclrtStream, for C++ callers. Every pointer is to device memory.
//
// Arrays are contiguous, and float32 unless `is_half` says otherwise. Those that are written have
// to start on a 64-byte line, as aclrtMalloc's do. A bad argument throws std::invalid_argument
// before anything is queued. A plan lies on the device, so nothing checks that the arrays are as
// large as it needs, or that the rows which it gathers are there at all.
#pragma once

#include "ascend/tiling.h"

namespace rowfold::ascend {

/// A Plan, after its matrices were copied to the device.
struct DevicePlan {
  int64_t cores = 0;
  const void* stages = nullptr;
  const void* segments = nullptr;
  const void* edges = nullptr;
};

struct SpmmLaunch {
  DevicePlan plan;
  int64_t width = 0;
  const void* x = nullptr;
  const void* edge_weight = nullptr;  ///< Optional: [E], in the caller's edge order.
  void* out = nullptr;
  void* workspace = nullptr;  ///< Of workspace_bytes(plan.cores, width).
  bool is_half = false;       ///< Whether `x` and `out` are float16.
};

void launch_spmm(const Chip& chip, const SpmmLaunch& args, void* stream);

struct WeightGradientLaunch {
  const void* edges = nullptr;  ///< From plan_weight_gradient.
  int64_t num_edges = 0;
  int64_t width = 0;
  const void* x = nullptr;
  const void* grad_out = nullptr;
  void* grad_weight = nullptr;  ///< [E], in the caller's edge order.
  bool is_half = false;         ///< Whether `x` and `grad_out` are float16.
};

void launch_weight_gradient(const Chip& chip, const WeightGradientLaunch& args, void* stream);

/// The weights and state are those of the plan's one table.
struct UpdateLaunch {
  DevicePlan plan;
  int64_t dim = 0;
  const void* grad_out = nullptr;        ///< Of the whole batch.
  const void* sample_weights = nullptr;  ///< Optional, likewise.
  void* weights = nullptr;
  void* first_state = nullptr;
  void* second_state = nullptr;
  void* workspace = nullptr;  ///< Of workspace_bytes(plan.cores, dim).
};

void launch_update(const Chip& chip, const StepOptions& options, const UpdateLaunch& args,
                   void* stream);

}  // namespace rowfold::ascend

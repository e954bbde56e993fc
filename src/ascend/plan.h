// Deals rows to an NPU's vector cores. They share no queue, so the plan replaces work stealing.
//
// The edges, in row order, are cut into a range for each core, and the busiest has at most 5% more
// than the mean. Rows are owned in groups of 32, so that no two cores write one cache line. A cut
// moves to the edge of a group if one is near; otherwise the group is summed in pieces and merged.
#pragma once

#include <cstdint>
#include <vector>

#include "rowfold/aggregate.h"
#include "rowfold/embedding.h"

namespace rowfold::ascend {

/// Three row-major matrices, to be copied to the device. kernels/layout.h names their columns.
struct Plan {
  int64_t cores = 0;  ///< Fewer than were offered, if there are few edges.
  std::vector<int32_t> stages;
  std::vector<int32_t> segments;
  std::vector<int32_t> edges;
};

/// For sum, mean or GCN's rule, at any width. The `transposed` plan gives the backward pass.
Plan plan_spmm(const Graph& graph, Reduce reduce, bool transposed, int64_t cores);

/// For the gradient of the edge weights of a sum or a mean: a matrix with a row for each edge.
std::vector<int32_t> plan_weight_gradient(const Graph& graph, Reduce reduce);

/// For the rows that a batch names in one of its tables, other than `frozen_row`.
Plan plan_update(const Batch& batch, int64_t table, int64_t cores, int64_t frozen_row = -1);

}  // namespace rowfold::ascend

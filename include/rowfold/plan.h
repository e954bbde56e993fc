// What a kernel sees of a graph: flat arrays, and the split of its work.
#pragma once

#include <cstdint>

#include "rowfold/device.h"

namespace rowfold {

using NodeId = int32_t;
using EdgeId = uint32_t;

inline constexpr int64_t kMaxNodes = INT32_MAX;
inline constexpr int64_t kMaxEdges = UINT32_MAX - 1;

/// Rows of up to this many edges are *light*, and share a task with their neighbours.
inline constexpr int64_t kLightDegree = 512;
/// The same on a GPU, where a few lanes take a light row, and only the other rows are tasks.
inline constexpr int64_t kGpuLightDegree = 128;
/// No task holds more edges. A *medium* row is a task of its own; a longer, *heavy* row is cut
/// into chunks, whose partial results are merged in order.
inline constexpr int64_t kTaskEdges = 1024;
/// `neighbors` and `edge_ids` end in this many zeros, so that prefetching needs no bounds check.
inline constexpr int64_t kPlanPadding = 64;

/// One unit of work: whole rows, or one chunk of a heavy row.
struct Task {
  int64_t edge_begin;
  int64_t edge_end;
  NodeId row_begin;
  NodeId row_end;
  int64_t chunk;  ///< Where a chunk puts its partial result; -1 for whole rows.
};

struct HeavyRow {
  int64_t row;
  int64_t chunk_begin;
  int64_t chunk_end;
};

struct DegreeStats {
  int64_t max_degree = 0;
  int64_t empty_rows = 0;
  int64_t light_rows = 0;  ///< Not counting the empty ones.
  int64_t medium_rows = 0;
  int64_t heavy_rows = 0;
  /// The share of gathers whose row was not gathered shortly before, from a sample: near 0 on a
  /// well-ordered mesh, near 1 where neighbours are scattered. Only the CPU measures it.
  double scatter = 0;
};

class PlanCache;

/// A graph's edges grouped by one end (the *row*), each row in the caller's edge order.
/// Nothing here depends on the number of threads, which is what makes results reproducible.
struct PlanView {
  int64_t num_rows = 0;
  int64_t num_cols = 0;
  int64_t num_edges = 0;
  const int64_t* offsets = nullptr;   ///< [num_rows + 1]
  const NodeId* neighbors = nullptr;  ///< [num_edges] The other end of each edge.
  const EdgeId* edge_ids = nullptr;   ///< [num_edges] Its position in the caller's order.

  int64_t num_tasks = 0;
  int64_t num_chunks = 0;
  const Task* tasks = nullptr;           ///< [num_tasks] In row order.
  const HeavyRow* heavy_rows = nullptr;  ///< [stats.heavy_rows]
  DegreeStats stats;

  Device device;
  PlanCache* cache = nullptr;  ///< What the device's back end has derived from this plan.
};

}  // namespace rowfold

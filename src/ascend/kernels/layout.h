// What the host and the kernels agree on. Like every kernel file, it is C++17 and includes only its
// neighbours, since CANN compiles a copy of this folder alone.
#pragma once

#include <cstdint>

namespace rowfold::ascend {

/// Operands in the unified buffer (UB) start on a 32-byte block.
constexpr int32_t kBlockFloats = 8;
constexpr int32_t kBlockHalves = 16;
/// A cache line.
constexpr int32_t kLineBytes = 64;
constexpr int32_t kLineFloats = kLineBytes / sizeof(float);
/// This many rows, of any width, fill whole lines even in float16.
constexpr int32_t kGroupRows = 32;
/// The most rows in one DataCopyPad.
constexpr int32_t kMaxTileRows = 4095;
/// A core shares at most its first and its last group of rows with others.
constexpr int32_t kPiecesPerCore = 2 * kGroupRows;

// A plan is three int32 matrices. A *segment* is a run of edges whose sum makes one row.

/// Columns of `stages`, which has a row for each core: where its segments of each kind begin.
constexpr int32_t kPieces = 0;     ///< Its part of rows that it shares. Targets are workspace rows.
constexpr int32_t kWholeRows = 1;  ///< Rows that it has to itself.
constexpr int32_t kMerges = 2;     ///< Shared rows that it owns. Sources are workspace rows.
constexpr int32_t kStageColumns = 4;

/// Columns of `segments`. A segment ends where the next begins.
constexpr int32_t kFirstEdge = 0;
constexpr int32_t kTarget = 1;
constexpr int32_t kSegmentColumns = 2;

/// Columns of `edges`.
constexpr int32_t kSource = 0;
constexpr int32_t kPosition = 1;  ///< Of its weight, in the caller's order.
constexpr int32_t kScale = 2;     ///< The bits of a float.
constexpr int32_t kEdgeColumns = 3;
/// The plan for the weights' gradient is `edges` alone, in the caller's order, with this column.
constexpr int32_t kEdgeTarget = kPosition;

constexpr int32_t kSgd = 0;
constexpr int32_t kAdagrad = 1;
constexpr int32_t kRowwiseAdagrad = 2;
constexpr int32_t kAdam = 3;

/// Sizes are in elements.
struct FoldTiling {
  int64_t width;
  int64_t source_stride;  ///< What an edge's source is multiplied by.
  int64_t piece_stride;   ///< Between rows of the workspace.
  int32_t tile_size;      ///< Of each buffer in the UB.
  int32_t is_weighted;
  float limit;      ///< If not 0, gathered values are clamped to this size.
  int32_t is_half;  ///< Whether sources and results are float16. Sums and pieces are float32.
};

struct DotTiling {
  int64_t width;
  int64_t num_edges;
  int64_t edges_per_core;
  int32_t tile_size;
  int32_t is_half;
};

struct MovingAverage {
  float keep;
  float take;
  float unbias;
};

struct UpdateTiling {
  FoldTiling fold;
  int32_t optimizer;
  int32_t num_states;
  float learning_rate;
  float eps;
  MovingAverage first;
  MovingAverage second;
  float l2_decay;
  float kept;  ///< The share of a weight that decoupled decay leaves.
  float inverse_width;
};

}  // namespace rowfold::ascend

// The contract between dispatch and the back ends. A *problem* is a validated call, reduced to
// raw pointers. Arrays marked "acc" are contiguous and in the accumulator dtype.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "core/batch.h"
#include "core/formulas/optimizers.h"
#include "core/formulas/random.h"
#include "core/message.h"
#include "core/neighbors.h"
#include "rowfold/aggregate_relu.h"
#include "rowfold/array.h"
#include "rowfold/attention.h"
#include "rowfold/plan.h"
#include "rowfold/runtime.h"
#include "rowfold/statistics.h"

namespace rowfold {

/// A matrix with dense rows; null where an optional argument is left out.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;  ///< In elements.
};

inline Rows rows_of(const ArrayView& array) {
  return {array.data, array.strides[0]};
}

/// A winner is an edge's rank within its row, or this in an empty row.
inline constexpr uint32_t kNoWinner = UINT32_MAX;

enum class Reducer : uint8_t { kSum, kMin, kMax };

/// Calls f(std::integral_constant<Reducer, reducer>), and returns what that does.
template <class F>
auto visit_reducer(Reducer reducer, const F& f) {
  switch (reducer) {
    case Reducer::kSum:
      break;
    case Reducer::kMin:
      return f(std::integral_constant<Reducer, Reducer::kMin>{});
    case Reducer::kMax:
      return f(std::integral_constant<Reducer, Reducer::kMax>{});
  }
  return f(std::integral_constant<Reducer, Reducer::kSum>{});
}

/// out[r] = row_scale[r] * reduce over r's edges e of (edge_weight[e] * col_scale[c] * x[c]),
/// with c the edge's neighbour. Only sums have scales.
struct AggregateProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  Reducer reducer = Reducer::kSum;
  int64_t heads = 1;  ///< Each head has an edge weight of its own.
  int64_t head_size = 0;
  Rows x;
  const void* edge_weight = nullptr;  ///< acc [E, heads]
  const void* col_scale = nullptr;    ///< acc [num_cols]
  const void* row_scale = nullptr;    ///< acc [num_rows]
  bool mean = false;                  ///< Divide by the row's length.
  Rows out;
  uint32_t* winner = nullptr;  ///< [num_rows, heads * head_size]
  bool wide_out = false;  ///< `out` is in the accumulator dtype. Only for sums with no heavy row.
};

/// x is int8, and its row c stands for x_scale[c] times itself. `out` is float32, with no `winner`.
/// It never has both edge weights and a col_scale.
struct QuantizedProblem : AggregateProblem {
  const float* x_scale = nullptr;
};

/// See rowfold/quantize.h.
struct QuantizeProblem {
  DType dtype = DType::kNone;
  int64_t rows = 0;
  int64_t width = 0;
  Rows x;
  Rows values;
  float* scales = nullptr;
};

/// Of its base, only the messages count: x and the edge weights. Each output is optional.
struct StatisticsProblem : AggregateProblem {
  Rows sum;
  Rows average;
  Rows smallest;
  Rows largest;
  Rows variance;
  Rows deviation;
  Rows wide_average;    ///< acc
  Rows wide_deviation;  ///< acc
  Rows min_winner;
  Rows max_winner;
  bool needs_moments = false;
  bool needs_extremes = false;
};

/// See rowfold/aggregate_relu.h. In the backward pass, `plan` is by source and `out` is a gradient.
struct ReluProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  int64_t width = 0;
  int64_t edge_size = 0;
  bool projects = false;  ///< If the projection is empty, its pointer may be null.
  ReluInputsOf<Rows> in;
  Rows out;
  ReluInputsOf<Rows> grad_in;
};

/// A winner that is not one of its row's edges gets no gradient.
struct ExtremumBackwardProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  int64_t heads = 1;
  int64_t head_size = 0;
  Rows grad_out;
  const uint32_t* winner = nullptr;
  const void* edge_weight = nullptr;  ///< acc [E, heads]
  Rows x;
  Rows grad_x;
  void* grad_weight = nullptr;  ///< acc [E, heads]
  PlanView transpose;           ///< Only on a GPU, with `grad_x`.
};

struct EdgeDotProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  int64_t heads = 1;
  int64_t head_size = 0;
  Rows x_col;
  Rows x_row;
  bool mean = false;
  void* out = nullptr;  ///< acc [E, heads]
};

/// No mask is stored: each head is a stream of draws, with one for each edge.
struct Dropout {
  const uint64_t* seed = nullptr;  ///< Null for no dropout.
  uint32_t threshold = 0;          ///< An edge whose draw is lower is dropped.
  double scale = 1;                ///< For the edges that are kept.
};

/// See rowfold/attention.h. For kGatv2, `in.value` is `in.src`.
struct AttentionProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  Score score = Score::kNone;
  int64_t heads = 0;
  int64_t key_size = 0;  ///< Of `src` and `dst`: 1 for kGat.
  int64_t value_size = 0;
  int64_t edge_heads = 0;  ///< `edge_feat` is [E, edge_heads, edge_size], except for kGat.
  int64_t edge_size = 0;
  bool projects = false;  ///< `edge_projection` is given. If it is empty, its pointer may be null.
  double negative_slope = 0;
  double scale = 1;
  Dropout dropout;
  AttentionInputsOf<Rows> in;
  AttentionOutputsOf<Rows> out;
};

struct AttentionBackwardProblem : AttentionProblem {
  AttentionOutputsOf<Rows> grad_out;
  AttentionInputsOf<Rows> grad_in;
  bool for_targets = false;  ///< Some gradient is wanted that belongs to no source.
  bool for_sources = false;
  PlanView transpose;  ///< Only for_sources.
};

struct LookupProblem {
  BatchView batch;
  DType dtype = DType::kNone;
  void* weights = nullptr;
  const void* sample_weights = nullptr;  ///< acc [N]
  void* out = nullptr;                   ///< acc
  /// On a GPU, an optional output: [2, N], each lookup's row among all tables' and its position,
  /// sorted by row.
  uint32_t* sorted = nullptr;

  /// The pooling of one slot's bags, with the slot's first bag as row 0.
  template <class T>
  ROWFOLD_FORMULA AggregateProblem pooling_of(const Slot& slot) const {
    AggregateProblem sum{batch.as_plan(), dtype};
    sum.plan.offsets += slot.bag_begin;
    sum.plan.num_rows = slot.bag_end - slot.bag_begin;
    sum.plan.num_cols = slot.rows;
    sum.head_size = slot.dim;
    sum.x = {static_cast<T*>(weights) + slot.first_weight, slot.dim};
    sum.edge_weight = sample_weights;
    sum.mean = batch.pooling == Pooling::kMean;
    sum.out = {static_cast<Acc<T>*>(out) + slot.out_offset, slot.out_stride};
    sum.wide_out = true;
    return sum;
  }
};

struct SampleWeightProblem {
  BatchView batch;
  DType dtype = DType::kNone;
  const void* weights = nullptr;
  const void* grad_out = nullptr;   ///< acc
  const int32_t* wanted = nullptr;  ///< [features]
  void* out = nullptr;              ///< acc [N]
};

/// It has at least one lookup.
struct UpdateProblem {
  BatchView batch;
  DType dtype = DType::kNone;
  UpdateRule<double> rule;
  double max_gradient = 0;  ///< Infinite for no clipping.
  int64_t frozen_row = -1;  ///< Among all tables' rows.
  bool rounds_stochastically = false;
  uint64_t rounding_seed = 0;  ///< Each row is a stream of draws, with one for each column.
  void* weights = nullptr;
  void* first_state = nullptr;           ///< acc
  void* second_state = nullptr;          ///< acc
  const void* grad_out = nullptr;        ///< acc
  const void* sample_weights = nullptr;  ///< acc [N]
  uint32_t* owners = nullptr;            ///< [total_rows]
  const uint32_t* sorted = nullptr;      ///< If the lookup has made it.
};

/// See core/dropout.h. Each run of numbers is a stream of draws.
struct DropoutProblem {
  static constexpr int64_t kRun = 4096;

  DType dtype = DType::kNone;
  int64_t size = 0;
  uint64_t seed = 0;
  Dropout draws;
  void* x = nullptr;
  void* out = nullptr;
};

/// out [rows, columns] = start + left [rows, depth] @ right [depth, columns], in float32.
struct DenseProblem {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transposed = false;  ///< `left` is [depth, rows], and there is no `start`.
  Rows left;
  Rows right;
  Rows start;
  Rows out;
  bool stream = false;               ///< `out` is too large for any cache.
  bool right_is_transposed = false;  ///< It is [columns, depth].
  bool rectifies = false;            ///< A ReLU follows.
  bool skips_zeros = false;          ///< Those of `left`, whatever they would have multiplied.
};

/// A float32 sum of one head, whose result is the product's `left`. Its `out` is optional.
struct LinearProblem {
  AggregateProblem sum;
  DenseProblem product;
};

struct Csr {
  int64_t rows = 0;
  int64_t columns = 0;
  const int64_t* offsets = nullptr;
  const int32_t* indices = nullptr;
  const void* values = nullptr;
};

/// a @ b, in two passes. `spgemm_lengths` puts each row's length in offsets[row + 1], or gives up
/// and returns false once they add up to more than `max_entries`. Given the finished offsets,
/// `spgemm` writes the entries, and returns whether one of them is 0.
struct SpgemmProblem {
  DType dtype = DType::kNone;
  Csr a;
  Csr b;
  int64_t max_entries = 0;
  int64_t* offsets = nullptr;
  int32_t* indices = nullptr;
  void* values = nullptr;
};

/// See core/message.h.
struct MessageProblem {
  PlanView plan;
  DType dtype = DType::kNone;
  const message::Array* arrays = nullptr;
  const Rows* rows = nullptr;        ///< [inputs + outputs]
  const int64_t* lengths = nullptr;  ///< [inputs + outputs] How many rows each has.
  int num_arrays = 0;
  int inputs = 0;
  int outputs = 0;
  const message::Instruction* instructions = nullptr;
  int num_instructions = 0;
  int tile = 0;
};

struct GatherProbeProblem {
  PlanView plan;
  Rows table;     ///< Of 32-bit words.
  int64_t lines;  ///< Of 64 bytes, in each row.
  int ahead;
};

/// One back end.
struct Kernels {
  std::string_view name;
  void (*aggregate)(const AggregateProblem&, const Context&);
  void (*extremum_backward)(const ExtremumBackwardProblem&, const Context&);
  void (*edge_dot)(const EdgeDotProblem&, const Context&);
  void (*attention)(const AttentionProblem&, const Context&);
  void (*attention_backward)(const AttentionBackwardProblem&, const Context&);
  void (*lookup)(const LookupProblem&, const Context&);
  void (*sample_weight_gradient)(const SampleWeightProblem&, const Context&);
  void (*update)(const UpdateProblem&, const Context&);
  uint32_t (*gather_probe)(const GatherProbeProblem&, const Context&);
  void (*statistics)(const StatisticsProblem&, const Context&);
  void (*aggregate_relu)(const ReluProblem&, const Context&);
  void (*aggregate_relu_backward)(const ReluProblem&, const Context&);
  void (*quantize)(const QuantizeProblem&, const Context&);
  void (*aggregate_quantized)(const QuantizedProblem&, const Context&);
  // Only on the CPU:
  void (*multiply)(const DenseProblem&, const Context&);
  void (*aggregate_linear)(const LinearProblem&, const Context&);
  bool (*spgemm_lengths)(const SpgemmProblem&, const Context&);
  bool (*spgemm)(const SpgemmProblem&, const Context&);
  void (*message)(const MessageProblem&, const Context&);
  void (*dropout)(const DropoutProblem&, const Context&);
  void (*search)(const SearchTask&);
  void (*farthest)(const FarthestTask&);
};

/// The back end for `device`. Throws if there is none, or if the context is for another device.
const Kernels& kernels(Device device, const Context& context);

}  // namespace rowfold

// Embedding tables: pooled lookup, and a backward pass that is fused with the optimizer.
//
// All tables lie one after another in one flat array of weights, each [rows, dim] and row-major.
// Optimizer state lies likewise. Outputs and gradients are flat, in the accumulator dtype.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "rowfold/array.h"
#include "rowfold/runtime.h"

namespace rowfold {

/// Of all of a batch's tables together.
inline constexpr int64_t kMaxTableRows = INT32_MAX;
inline constexpr int64_t kMaxTableDim = 1 << 24;
inline constexpr int64_t kMaxLookups = INT32_MAX;

struct Table {
  int64_t rows = 0;
  int64_t dim = 0;
};

enum class Pooling : uint8_t {
  kSum,   ///< [B, the sum of the features' dims]
  kMean,  ///< Likewise. It divides by the number of ids, whatever their weights.
  kNone,  ///< [N, dim], for tables of one dim.
};

struct BatchArgs {
  std::vector<Table> tables;
  std::vector<int64_t> feature_tables;  ///< The table of each feature. Features may share one.
  Pooling pooling = Pooling::kSum;
  ArrayView ids;      ///< int32 or int64 [N]: rows of their feature's table.
  ArrayView offsets;  ///< int32 or int64 [bags + 1], from 0 to N: feature 0's bags, then 1's, ...
  /// Optional: [features][ranks] numbers of bags, where they are not all the same. The output then
  /// holds, for each rank and within it for each feature, a [bags, dim] block.
  std::vector<std::vector<int64_t>> batch_sizes;
  /// A bad id or offset throws, which on a GPU means waiting for the stream. With `repairs`, a bad
  /// id becomes 0 instead, and offsets are clamped so as to rise from 0 to N.
  bool repairs = false;
  ArrayView num_repaired;  ///< Optional output: int64 [1].
};

struct BatchPlan;

/// One step's lookups: a checked snapshot of the ids, on their device. Copies share it.
class Batch {
 public:
  explicit Batch(const BatchArgs& args, const Context& context = {});

  int64_t num_ids() const;
  /// The number of elements of the output.
  int64_t out_size() const;
  const BatchPlan& plan() const { return *plan_; }

 private:
  std::shared_ptr<const BatchPlan> plan_;
};

struct LookupArgs {
  ArrayView weights;
  ArrayView sample_weights;  ///< Optional: [N] in the accumulator dtype. It multiplies each row.
  ArrayView out;
  /// If so, a GPU sorts the ids for update() beside the lookup, on a stream of its own. The batch
  /// keeps the result, in memory from this call's allocator.
  bool precedes_update = false;
};

/// An empty bag gives 0.
void lookup(const Batch& batch, const LookupArgs& args, const Context& context = {});

struct SampleWeightGradientArgs {
  ArrayView weights;
  ArrayView grad_out;
  ArrayView wanted;  ///< Optional: int32 [features]. Where it is 0, so is the gradient.
  ArrayView out;     ///< [N]
};

/// It reads the weights, so it comes before update().
void sample_weight_gradient(const Batch& batch, const SampleWeightGradientArgs& args,
                            const Context& context = {});

enum class Optimizer : uint8_t {
  kSgd,
  kAdagrad,
  kRowwiseAdagrad,
  kAdam,
  kPartialRowwiseAdam,
  kLamb,
  kPartialRowwiseLamb,
};

/// What one of an optimizer's two state arrays holds a number for.
enum class StateKind : uint8_t { kNone, kRow, kElement };

struct StateKinds {
  StateKind first = StateKind::kNone;
  StateKind second = StateKind::kNone;
};

constexpr StateKinds state_kinds(Optimizer optimizer) {
  switch (optimizer) {
    case Optimizer::kSgd:
      break;
    case Optimizer::kAdagrad:
      return {StateKind::kElement};
    case Optimizer::kRowwiseAdagrad:
      return {StateKind::kRow};
    case Optimizer::kAdam:
    case Optimizer::kLamb:
      return {StateKind::kElement, StateKind::kElement};
    case Optimizer::kPartialRowwiseAdam:
    case Optimizer::kPartialRowwiseLamb:
      return {StateKind::kElement, StateKind::kRow};
  }
  return {};
}

constexpr StateKind first_state(Optimizer optimizer) {
  return state_kinds(optimizer).first;
}

constexpr StateKind second_state(Optimizer optimizer) {
  return state_kinds(optimizer).second;
}

/// The formulas are in docs/embedding.md.
struct UpdateOptions {
  Optimizer optimizer = Optimizer::kSgd;
  double learning_rate = 0.01;
  double eps = 1e-8;
  double beta1 = 0.9;
  double beta2 = 0.999;
  int64_t step = 1;         ///< For bias correction: 1 at the first update.
  double l2_decay = 0;      ///< Times the row, it is added to the row's gradient.
  double weight_decay = 0;  ///< Decoupled: times the row, it is added to the row's step.
  double max_gradient = 0;  ///< If not 0, each element of `grad_out` is first clamped to this size.
  double max_norm = 0;      ///< If not 0, a row that ends up longer is scaled down to it.
  int64_t frozen_row = -1;  ///< This row of the first table is never updated.
  /// For half types. The draws are a function of the seed, the row and the column, so each update
  /// needs a seed of its own; consecutive numbers will do.
  bool stochastic_rounding = false;
  uint64_t rounding_seed = 0;
  bool skips_zero_rows = false;  ///< Whether a row whose gradient is 0 keeps its weights and state.
  bool ascends = false;  ///< Negates the learning rate, so that SGD can add a gradient to zeros.
};

struct UpdateArgs {
  ArrayView weights;
  ArrayView first_state;  ///< In the accumulator dtype, as first_state() says.
  ArrayView second_state;
  ArrayView grad_out;
  ArrayView sample_weights;  ///< As in the lookup.
  /// Optional: int32 [all rows] of zeros, which are zeros again afterwards. With them, and a
  /// context that is not deterministic, a GPU finds repeated rows without sorting.
  ArrayView owners;
};

/// Sums the gradients of each row that the batch names, and gives the row one update.
void update(const Batch& batch, const UpdateOptions& options, const UpdateArgs& args,
            const Context& context = {});

struct BatchUpdate {
  Batch batch;
  UpdateOptions options;
  UpdateArgs args;
};

/// Makes several updates, in no fixed order. Each has its own state. All are checked before any is
/// made, and on the CPU a thread takes a small one whole.
void update_each(std::span<const BatchUpdate> updates, const Context& context = {});

}  // namespace rowfold

// The inner loop of aggregation: one task's edges, over as many columns as fit in registers.
// It reads 4 bytes of index and one panel of x for each edge, and writes each row's panel once.
#pragma once

#include "cpu/kernels.h"
#include "cpu/reducers.h"

namespace rowfold::ROWFOLD_TARGET {

/// What multiplies each gathered row.
enum class Factor : uint8_t { kOne, kOfNeighbor, kOfEdge };

/// Int8 rows always come with a col_scale, whatever the reducer, and give float results.
template <class T>
inline constexpr bool kQuantized = std::is_same_v<T, int8_t>;
template <class T>
using Result = std::conditional_t<kQuantized<T>, float, T>;

/// Everything that one panel needs. Each matrix starts at the panel's first column.
template <class T>
struct Panel {
  const PlanView* plan;
  int columns;
  Matrix<const T> x;
  Matrix<const Acc<T>> weight;  ///< Starts at the panel's head.
  const Acc<T>* col_scale;
  const Acc<T>* row_scale;
  bool mean;
  bool prefetch;
  bool stream;
  Matrix<Result<T>> out;
  Matrix<Acc<T>> wide_out;  ///< For sums of half types, in place of `out`.
  Matrix<uint32_t> winner;
  Acc<T>* chunk_out;  ///< For a chunk, in place of `out` and `winner`.
  uint32_t* chunk_winner;
};

/// A panel of N vectors; N = 0 is a row narrower than one vector. The last vector ends at the last
/// column and may overlap the one before it, so no other width needs a mask or a scalar tail.
template <class T, int N>
struct PanelShape {
  static constexpr int kVectors = N == 0 ? 1 : N;
  static constexpr int kLines = ceil_div(kVectors * kLanes<T> * sizeof(T), kLineBytes);
  /// Far enough ahead to cover the latency of memory: up to 8 KB of rows. Half of that was
  /// 20% slower where the features outgrow the shared cache.
  static constexpr int kAhead = kLines >= 8 ? 16 : 32;
  static_assert(kAhead <= kPlanPadding);

  int columns;

  ROWFOLD_INLINE auto span(int v) const {
    if constexpr (N == 0) {
      return Part{0, columns};
    } else {
      return Whole{v == N - 1 ? columns - kLanes<T> : v * kLanes<T>};
    }
  }
};

template <class T, int N, Reducer kReducer, Factor kFactor>
class PanelKernel {
 public:
  [[gnu::flatten]] static void run(const Panel<T>& panel, const Task& task) {
    const PanelKernel kernel(panel);
    const int64_t* offsets = panel.plan->offsets;
    if (task.chunk >= 0) {
      kernel.store_chunk(
          kernel.reduce(task.edge_begin, task.edge_end, task.edge_begin - offsets[task.row_begin]));
      return;
    }
    for (int64_t row = task.row_begin, last = task.row_end; row < last; ++row) {
      const int64_t begin = offsets[row];
      const int64_t end = offsets[row + 1];
      kernel.store_row(row, end - begin, kernel.reduce(begin, end, 0));
    }
  }

 private:
  using A = Acc<T>;
  using Shape = PanelShape<T, N>;
  static constexpr int kVectors = Shape::kVectors;
  static constexpr bool kSums = kReducer == Reducer::kSum;
  using State =
      std::conditional_t<kSums, Sum<A, kVectors>, Extremum<A, kVectors, kReducer == Reducer::kMax>>;

  explicit PanelKernel(const Panel<T>& panel)
      : p_(panel),
        shape_{panel.columns},
        neighbors_(panel.plan->neighbors),
        edge_ids_(panel.plan->edge_ids),
        straddles_(!is_line_aligned(panel.x)) {}

  void prefetch_for(int64_t e) const {
    // Weights stay in the caller's order, so they are gathered too.
    if constexpr (kFactor == Factor::kOfEdge) prefetch(p_.weight[edge_ids_[e + kPlanPadding / 2]]);
    if (!p_.prefetch) return;
    if constexpr (kQuantized<T>) prefetch(p_.col_scale + neighbors_[e + Shape::kAhead]);
    const T* row = p_.x[neighbors_[e + Shape::kAhead]];
    prefetch_panel<kVectors * kLanes<T>>(row);
    if (straddles_) prefetch_to_l2(row + shape_.columns - 1);
  }

  Vec<A> factor(int64_t e) const {
    if constexpr (kFactor == Factor::kOfNeighbor) return splat(p_.col_scale[neighbors_[e]]);
    const A weight = *p_.weight[edge_ids_[e]];
    const bool scales = kQuantized<T> || (kSums && p_.col_scale != nullptr);
    return splat(scales ? weight * p_.col_scale[neighbors_[e]] : weight);
  }

  auto row_of(int64_t e) const {
    return [row = p_.x[neighbors_[e]], shape = shape_](int v) { return load(row, shape.span(v)); };
  }

  auto message_of(int64_t e) const {
    if constexpr (kFactor == Factor::kOne) {
      return row_of(e);
    } else {
      return [row = row_of(e), scale = factor(e)](int v) { return scale * row(v); };
    }
  }

  State reduce(int64_t begin, int64_t end, [[maybe_unused]] int64_t rank) const {
    if constexpr (kSums) {
      State sum;
      for (int64_t e = begin; e < end; ++e) {
        prefetch_for(e);
        if constexpr (kFactor == Factor::kOne) {
          sum.add(row_of(e));
        } else {
          sum.add(row_of(e), factor(e));
        }
      }
      return sum;
    } else {
      const Mask<A> first_rank = Mask<A>{} + static_cast<int32_t>(rank);
      State best(first_rank);
      Mask<A> ranks = first_rank;
      for (int64_t e = begin; e < end; ++e, ranks += 1) {
        prefetch_for(e);
        best.add(message_of(e), ranks);
      }
      if (best.may_have_missed_nan()) [[unlikely]] {
        best = State(ranks = first_rank);
        for (int64_t e = begin; e < end; ++e, ranks += 1) best.add_exactly(message_of(e), ranks);
      }
      return best;
    }
  }

  void store_chunk(const State& state) const {
    unrolled<kVectors>([&](auto v) {
      store(p_.chunk_out, shape_.span(v), state.value[v]);
      if constexpr (!kSums) store_ids<T>(p_.chunk_winner, shape_.span(v), state.winner[v]);
    });
  }

  void store_row(int64_t row, int64_t degree, State state) const {
    if constexpr (kSums) {
      state.scale(p_.mean ? degree : 1, p_.row_scale != nullptr ? p_.row_scale + row : nullptr);
      if (sizeof(T) == 2 && p_.wide_out) {
        unrolled<kVectors>(
            [&](auto v) { store(p_.wide_out[row], shape_.span(v), state.value[v]); });
        return;
      }
    } else if (degree == 0) {
      state.clear();
    }
    Result<T>* out = p_.out[row];
    uint32_t* winner = p_.winner[row];
    if constexpr (N > 0) {
      if (p_.stream) {
        unrolled<N>([&](auto v) { stream(out, shape_.span(v), state.value[v]); });
        if constexpr (!kSums) {
          if (winner == nullptr) return;
          unrolled<N>([&](auto v) { stream_ids<T>(winner, shape_.span(v), state.winner[v]); });
        }
        return;
      }
    }
    unrolled<kVectors>([&](auto v) { store(out, shape_.span(v), state.value[v]); });
    if constexpr (!kSums) {
      if (winner == nullptr) return;
      unrolled<kVectors>([&](auto v) { store_ids<T>(winner, shape_.span(v), state.winner[v]); });
    }
  }

  // Copies, so that the compiler knows that no store changes them.
  Panel<T> p_;
  Shape shape_;
  const NodeId* neighbors_;
  const EdgeId* edge_ids_;
  bool straddles_;
};

}  // namespace rowfold::ROWFOLD_TARGET

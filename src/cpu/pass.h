// Operations that take a row block by block: attention's, and the others that have edge features.
// A row's running state is an array of accumulators.
#pragma once

#include "cpu/block.h"
#include "cpu/simd/math.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {

/// A block of one row's edges, and the thread's workspace for it.
template <class A>
struct Block {
  int64_t row;
  int count;
  bool is_first;  ///< Of its row or chunk.
  const NodeId* neighbors;
  const EdgeId* edge_ids;

  Matrix<A> feat;  ///< [kBlockEdges, ...] The edges' features, widened.
  Matrix<A> grad_feat;
  Matrix<A> projected;  ///< Likewise, once they are projected; or their gradients.
  const A* zeros;
  A* totals;  ///< Sums over all edges, of which this block's group of tasks has its own.

  /// Prefetches the first line of the next block's counterpart of each row.
  template <class T, class Id>
  ROWFOLD_INLINE void prefetch_next(Matrix<T> rows, const Id* ids) const {
    for (int j = 0; j < count; ++j) prefetch(rows[ids[j + kBlockEdges]]);
  }
};

/// Sizes inside a state are whole vectors, so that it is never stored to under a mask.
template <class A>
constexpr int64_t padded(int64_t size) {
  return (size + kLanes<A> - 1) & -int64_t{kLanes<A>};
}

struct PassSizes {
  int64_t feat = 0;       ///< The columns of a block's features,
  int64_t projected = 0;  ///< of their projections,
  int64_t zeros = 0;      ///< and of its row of zeros.
  int64_t totals = 0;     ///< The sums over all edges.
  int64_t work = 0;       ///< About how many numbers an edge moves.
};

/// What one pass does with a row. It meets the sweep through one virtual call a block.
template <class A>
class Pass {
 public:
  virtual ~Pass() = default;
  /// States start as zeros.
  virtual int64_t state_size() const = 0;
  virtual void add(const Block<A>& block, A* state) const = 0;
  virtual void merge(A* state, const A* later) const = 0;
  virtual void finish(int64_t row, A* state) const = 0;
  virtual void finish_totals(const A* /*totals*/) const {}
};

/// The operation that cuts each row into blocks for a pass.
template <class A>
class Blockwise : public Operation<A> {
 public:
  Blockwise(const PlanView& plan, const Pass<A>& pass, const PassSizes& sizes)
      : plan_(plan), pass_(pass), sizes_(sizes), state_size_(pass.state_size()) {}

  SweepSizes sizes() const {
    const int64_t columns = 2 * sizes_.feat + sizes_.projected;
    return {sizes_.work * int64_t{sizeof(A)}, state_size_,
            state_size_ + kBlockEdges * columns + sizes_.zeros, sizes_.totals};
  }

  void run(const Task& task, const TaskMemory<A>& memory) const {
    A* next = memory.workspace;
    const auto take = [&](int64_t rows, int64_t width) {
      next += rows * width;
      return Matrix<A>(next - rows * width, width);
    };
    A* const row_state = take(1, state_size_).data;
    A* const state = task.chunk < 0 ? row_state : memory.chunk;
    Block<A> block{};
    block.feat = take(kBlockEdges, sizes_.feat);
    block.grad_feat = take(kBlockEdges, sizes_.feat);
    block.projected = take(kBlockEdges, sizes_.projected);
    block.zeros = take(1, sizes_.zeros).data;
    block.totals = memory.totals;

    for_each_row(plan_, task, [&](int64_t row, int64_t begin, int64_t end) {
      block.row = row;
      zero_row(state, state_size_);
      for (int64_t e = begin; e < end; e += kBlockEdges) {
        block.count = static_cast<int>(min<int64_t>(kBlockEdges, end - e));
        block.is_first = e == begin;
        block.neighbors = plan_.neighbors + e;
        block.edge_ids = plan_.edge_ids + e;
        pass_.add(block, state);
      }
      if (task.chunk < 0) pass_.finish(row, state);
    });
  }

  void merge(A* state, const A* later) const { pass_.merge(state, later); }
  void finish(int64_t row, A* state) const { pass_.finish(row, state); }
  void finish_totals(const A* totals) const { pass_.finish_totals(totals); }

 private:
  const PlanView& plan_;
  const Pass<A>& pass_;
  PassSizes sizes_;
  int64_t state_size_;
};

template <class A>
void sweep_blocks(const PlanView& plan, const Pass<A>& pass, const PassSizes& sizes,
                  const Context& context) {
  sweep(plan, Blockwise<A>(plan, pass, sizes), context);
}

}  // namespace rowfold::ROWFOLD_TARGET

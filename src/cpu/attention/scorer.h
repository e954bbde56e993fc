// What a score function provides. Each is symmetric in an edge's two ends, so one class serves both
// sweeps: "own" is the end that the row stands for, and "other" the end that is gathered. Every
// pass gets the same bits for a logit, which keeps recomputed weights right however large the
// logits are.
#pragma once

#include "cpu/edge_features.h"

namespace rowfold::ROWFOLD_TARGET {

template <class T>
class Scorer {
 public:
  using A = Acc<T>;

  /// A forward pass leaves the problem's gradients out.
  Scorer(const AttentionBackwardProblem& problem, bool by_source)
      : p_(problem),
        by_source_(by_source),
        heads_(problem.heads),
        size_(problem.key_size),
        own_(by_source ? problem.in.src : problem.in.dst),
        other_(by_source ? problem.in.dst : problem.in.src),
        grad_(problem.grad_in),
        grad_own_(by_source ? grad_.src : grad_.dst) {}
  virtual ~Scorer() = default;

  /// Fills in block.logits, and block.feat if there are edge features.
  [[gnu::noinline, gnu::flatten]] void logits(const Block<A>& block) const {
    if (block.feat.stride > 0) stage_features(block, Matrix<const T>(p_.in.edge_feat));
    scores(block);
    const Matrix<const A> edge_score(p_.in.edge_score);
    if (!edge_score) return;
    block.prefetch_next(edge_score, block.edge_ids);
    for (int64_t head = 0; head < heads_; ++head) {
      block.for_each_vector([&](int j) {
        A* logits = block.logits[head];
        store(logits, Whole{j}, load(logits, Whole{j}) + block.read(edge_score, head, j));
      });
    }
  }

  /// The accumulators that one head of a row needs for the gradient of its own end.
  virtual int64_t gradient_size() const { return padded<A>(size_); }
  /// The sums over all edges that a sweep by target needs.
  virtual int64_t num_totals() const { return 0; }
  /// Takes the logits' gradients from block.logits, which are 0 past the block's end.
  virtual void add_gradient(const Block<A>& block, A* state) const = 0;
  /// `grad_value` is the state of the values' gradient, in a sweep by source.
  virtual void finish_gradient(int64_t row, const A* state, const A* grad_value) const = 0;
  virtual void finish_totals(const A* /*totals*/) const {}

 protected:
  virtual void scores(const Block<A>& block) const = 0;

  const T* own(const Block<A>& block) const { return Matrix<const T>(own_)[block.row]; }
  auto others(const Block<A>& block) const {
    return gather(Matrix<const T>(other_), 0, block.neighbors);
  }

  void write_feature_gradients(const Block<A>& block, Matrix<A> grads) const {
    write_edge_rows(block, grads, Matrix<T>(grad_.edge_feat));
  }

  const AttentionBackwardProblem& p_;
  bool by_source_;
  int64_t heads_;
  int64_t size_;
  Rows own_;
  Rows other_;
  const AttentionInputsOf<Rows>& grad_;
  Rows grad_own_;
};

/// For a softmax of the edge scores alone.
template <class T>
class ZeroScorer final : public Scorer<T> {
 public:
  using A = Acc<T>;
  using Scorer<T>::Scorer;

  void add_gradient(const Block<A>& /*block*/, A* /*state*/) const override {}
  void finish_gradient(int64_t /*row*/, const A* /*state*/, const A* /*value*/) const override {}

 private:
  void scores(const Block<A>& block) const override {
    zero_row(block.logits.data, this->heads_ * kBlockEdges);
  }
};

}  // namespace rowfold::ROWFOLD_TARGET

// GAT's score (Velickovic et al.): a scalar for each end, so it reads no rows.
#pragma once

#include "cpu/attention/scorer.h"

namespace rowfold::ROWFOLD_TARGET {

/// Its terms are the activations. A row's state is a vector of partial sums for each strip.
template <class A>
class GatScorer : public Scorer<A> {
 public:
  GatScorer(const AttentionBackwardProblem& problem, Stage stage)
      : Scorer<A>(problem, stage),
        slope_(static_cast<A>(problem.negative_slope)),
        prefetches_(this->outgrows_cache(this->other_.stride)),
        features_(problem.in.edge_feat),
        grad_features_(this->writes_edges() ? problem.grad_in.edge_feat : Rows{}) {}

  template <int kHeads>
  void score(const Strip<A, kHeads>& strip, Scores<A, kHeads>& scores) const {
    const Block<A>& block = strip.block;
    const Vec<A> own = repeat<kHeads>(Matrix<const A>(this->own_)[block.row] + strip.first_head);
    const Matrix<const A> others(this->other_);
    const A slope = slope_;
    const auto activate = [&](int j, Vec<A> z) {
      scores.terms.set(j, z);
      scores.logits.set(j, z > 0 ? z : z * slope);
    };
    if (this->by_source()) {
      strip.for_each_vector([&](int j) { activate(j, own + scores.terms.get(j)); });
    } else {
      if (prefetches_) strip.prefetch_next(others, block.neighbors);
      strip.for_each_vector(
          [&](int j) { activate(j, own + strip.read(others, block.neighbors, j)); });
    }
    if (!features_) return;
    add_edges(strip, features_, scores.terms);
    strip.for_each_vector([&](int j) { activate(j, scores.terms.get(j)); });
  }

  int64_t gradient_size() const { return count_strips<A>(this->p_.heads) * kLanes<A>; }

  void add_gradient(const auto& strip, auto& scores, A* state) const {
    const Whole at{strip.index * kLanes<A>};
    const A slope = slope_;
    Vec<A> sum = load(state, at);
    strip.for_each_vector([&](int j) {
      const Vec<A> grad = scores.logits.get(j);
      scores.terms.set(j, scores.terms.get(j) > 0 ? grad : grad * slope);
      sum += scores.terms.get(j);
    });
    store(state, at, sum);
    if (grad_features_) write_edges(strip, scores.terms, grad_features_);
  }

  void finish(int64_t row, A* state, const A* /*grad_value*/) const {
    const Matrix<A> grad(this->grad_own_);
    if (!grad) return;
    cut_into_strips<A>(this->p_.heads, [&](auto heads, int64_t first_head, int64_t index) {
      const auto sums = sum_runs<heads>(load(state + index * kLanes<A>));
      std::memcpy(grad[row] + first_head, &sums, heads * sizeof(A));
    });
  }

 private:
  A slope_;
  bool prefetches_;
  Matrix<const A> features_;
  Matrix<A> grad_features_;
};

}  // namespace rowfold::ROWFOLD_TARGET

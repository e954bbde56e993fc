// What a score function provides. Each is symmetric in an edge's two ends, so one class serves all
// sweeps: "own" is the end that the row stands for, and "other" the end that is gathered. Every
// pass gets the same bits for a logit, which keeps recomputed weights right however large the
// logits are.
#pragma once

#include "cpu/attention/edge_numbers.h"
#include "cpu/attention/row_loop.h"

namespace rowfold::ROWFOLD_TARGET {

/// kOnlyBySource has no sweep by target beside it, and so writes the edges' gradients too.
enum class Stage : uint8_t { kForward, kByTarget, kBySource, kOnlyBySource };

/// What a pass and its scorer hand each other, for one strip.
template <class A, int kHeads>
struct Scores {
  Numbers<A, kHeads> logits;   ///< A backward pass turns them into their gradients.
  Numbers<A, kHeads> weights;  ///< Known by the time that those are.
  /// The scorer's own, from logits() to add_gradient(). By source, they start as GAT's `in.dst`.
  Numbers<A, kHeads> terms;
};

/// What a scorer may leave unsaid. It also provides
///   void score(const Strip&, Scores&)   which fills in the logits.
template <class A>
class Scorer {
 public:
  using Accumulator = A;
  static constexpr bool kHasValues = true;
  /// Whether the rows that it gathers from sources are the values, and so it prefetches their first
  /// half.
  static constexpr bool kReadsValues = false;

  /// A forward pass leaves the problem's gradients out.
  Scorer(const AttentionBackwardProblem& problem, Stage stage)
      : p_(problem),
        stage_(stage),
        own_(by_source() ? problem.in.src : problem.in.dst),
        other_(by_source() ? problem.in.dst : problem.in.src),
        grad_own_(by_source() ? problem.grad_in.src : problem.grad_in.dst) {}

  bool by_source() const { return stage_ >= Stage::kBySource; }
  bool writes_edges() const { return by_target() || stage_ == Stage::kOnlyBySource; }
  bool by_target() const { return stage_ == Stage::kByTarget; }
  const PlanView& plan() const { return by_source() ? p_.transpose : p_.plan; }

  /// Whether it pays to prefetch from a table with these few numbers for each of the other ends. It
  /// shares the cache with the rows, so it counts four times.
  bool outgrows_cache(int64_t numbers) const {
    return choose_strategy(plan(), 4 * numbers * sizeof(A), true).prefetch;
  }

  /// The memory that it needs in a block.
  PassSizes sizes() const { return {}; }
  /// Comes before a block's strips.
  void open(const Block<A>& /*block*/) const {}

  /// The accumulators that a row needs for the gradient of its own end.
  int64_t gradient_size() const { return 0; }
  /// Takes in the logits' gradients, which are 0 past the block's end.
  void add_gradient(const auto& /*strip*/, auto& /*scores*/, A* /*state*/) const {}
  /// Comes after add_gradient() for each of a block's strips.
  void close(const Block<A>& /*block*/) const {}
  /// `grad_value` is the state of the values' gradient, in a sweep by source.
  void finish(int64_t /*row*/, A* /*state*/, const A* /*grad_value*/) const {}
  void finish_totals(const A* /*totals*/) const {}

 protected:
  const AttentionBackwardProblem& p_;
  Stage stage_;
  Rows own_;
  Rows other_;
  Rows grad_own_;
};

/// For a softmax of the edge scores alone.
template <class A>
class ZeroScorer : public Scorer<A> {
 public:
  using Scorer<A>::Scorer;
  static constexpr bool kHasValues = false;

  void score(const auto& strip, auto& scores) const {
    strip.for_each_vector([&](int j) { scores.logits.set(j, Vec<A>{}); });
  }
};

/// Fills in the logits: the scores, plus those that the caller gave for the edges.
template <class A, int kHeads>
ROWFOLD_INLINE void find_logits(const auto& scorer, const AttentionProblem& problem,
                                const Strip<A, kHeads>& strip, Scores<A, kHeads>& scores) {
  scorer.score(strip, scores);
  const Matrix<const A> edge_score(problem.in.edge_score);
  if (edge_score) [[unlikely]] {
    add_edges(strip, edge_score, scores.logits);
  }
}

}  // namespace rowfold::ROWFOLD_TARGET

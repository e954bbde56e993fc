// The backward pass recomputes the weights in two sweeps, so that it needs no atomics: by target
// for what belongs to targets, edges and parameters, and by source for what belongs to sources.
#pragma once

#include "cpu/attention/edge_columns.h"
#include "cpu/attention/scorer.h"

namespace rowfold::ROWFOLD_TARGET {

/// What both sweeps need to know of a target. A strip's *record* is these fields in turn, each with
/// a number for each head: at most a cache line of floats.
enum RecordField : uint8_t { kShift, kInverseSum, kMeanGradient, kGatScore, kRecordFields };

/// The weighted mean of a row's weight gradients is <grad_out, out>, so it takes no sweep. It is
/// added up as the sweeps add up each of them, so that a lone edge's logit gets a gradient of 0.
template <class A>
class RecordMaker {
 public:
  explicit RecordMaker(const AttentionBackwardProblem& problem)
      : p_(problem),
        columns_(problem),
        grad_out_(problem.dtype, problem.grad_out.out, {problem.heads, problem.value_size}),
        dots_(DotLoop<A>::template over<Fetch::kFirstHalf>(
            {problem.dtype, problem.out.out, {problem.heads, problem.value_size}})) {}

  [[gnu::flatten]] void fill(int64_t first_row, int64_t last_row, Matrix<A> records) const {
    NodeId ids[kPlanPadding] = {};
    const Block<A> block{.count = 1};
    for (int64_t row = first_row; row < last_row; ++row) {
      ids[0] = static_cast<NodeId>(row);
      cut_into_strips<A>(p_.heads, [&]<int kHeads>(std::integral_constant<int, kHeads>,
                                                   int64_t first_head,
                                                   int64_t index) ROWFOLD_LAMBDA {
        const Strip<A, kHeads> strip{block, 1, first_head, index};
        Numbers<A, kHeads> means;
        if (p_.value_size > 0) {
          dots_(strip, ids, {grad_out_[row], means.at});
        } else {
          means.set(0, Vec<A>{});
        }
        if (columns_ || p_.grad_out.weights.data != nullptr) {
          for (int i = 0; i < kHeads; ++i) add_edge_terms(row, strip.first_head + i, means.at[i]);
        }
        const A* saved = Matrix<const A>(p_.out.softmax)[row] + 2 * strip.first_head;
        A* record = records[row] + kRecordFields * strip.first_head;
        unrolled<kHeads>([&](auto i) {
          record[kShift * kHeads + i] = saved[2 * i];
          record[kInverseSum * kHeads + i] = saved[2 * i + 1];
          record[kMeanGradient * kHeads + i] = means.at[i];
          record[kGatScore * kHeads + i] =
              p_.score == Score::kGat ? Matrix<const A>(p_.in.dst)[row][strip.first_head + i] : 0;
        });
      });
    }
  }

 private:
  [[gnu::noinline]] void add_edge_terms(int64_t row, int64_t head, A& mean) const {
    if (columns_) mean += columns_.dot(p_.out.edge_out, p_.grad_out.edge_out, row, head);
    const Matrix<const A> weights(p_.out.weights);
    const Matrix<const A> grads(p_.grad_out.weights);
    double sum = 0;
    for (int64_t e = p_.plan.offsets[row]; grads && e < p_.plan.offsets[row + 1]; ++e) {
      sum += weights[p_.plan.edge_ids[e]][head] * grads[p_.plan.edge_ids[e]][head];
    }
    mean += static_cast<A>(sum);
  }

  const AttentionBackwardProblem& p_;
  EdgeColumns<A> columns_;
  Table grad_out_;
  DotLoop<A> dots_;
};

/// A row's state is the scorer's gradient, followed by the values' in a sweep by source.
template <class S, class A = typename S::Accumulator>
class BackwardPass final : public Pass<A> {
 public:
  BackwardPass(const AttentionBackwardProblem& problem, const S& scorer, Matrix<const A> records)
      : p_(problem),
        scorer_(scorer),
        records_(records),
        by_source_(scorer.by_source()),
        prefetches_(scorer.outgrows_cache(records.stride)),
        columns_(problem),
        own_(problem.dtype, by_source_ ? problem.in.value : problem.grad_out.out,
             {problem.heads, problem.value_size}),
        dots_(by_source_ || S::kReadsValues ? DotLoop<A>::template over<Fetch::kFirstHalf>(others())
                                            : DotLoop<A>::template over<Fetch::kAll>(others())),
        sum_(SumLoop<A>::template over<Fetch::kSecondHalf>(others())),
        grad_value_(problem.dtype, by_source_ ? problem.grad_in.value : Rows{},
                    {problem.heads, problem.value_size}, scorer.plan()),
        edge_weight_(problem.in.edge_weight),
        grad_weights_(problem.grad_out.weights),
        grad_edge_score_(scorer.writes_edges() ? problem.grad_in.edge_score : Rows{}),
        grad_edge_weight_(scorer.writes_edges() ? problem.grad_in.edge_weight : Rows{}),
        value_state_(scorer.gradient_size()) {}

  int64_t state_size() const override {
    return value_state_ + (by_source_ ? p_.heads * padded<A>(p_.value_size) : 0);
  }

  [[gnu::flatten]] void add(const Block<A>& block, A* state) const override {
    scorer_.open(block);
    // By source, such a scorer has asked for the same row.
    if (S::kHasValues && !(S::kReadsValues && by_source_)) own_.prefetch_own(block);
    for_each_strip(block, p_.heads, [this, state](const auto& strip) ROWFOLD_LAMBDA {
      this->add_strip(strip, state);
    });
    scorer_.close(block);
  }

  void merge(A* state, const A* later) const override { add_row(later, state, state_size()); }

  [[gnu::flatten]] void finish(int64_t row, A* state) const override {
    scorer_.finish(row, state, by_source_ ? state + value_state_ : nullptr);
    static constexpr A kOne = 1;
    grad_value_.write(row, {state + value_state_, &kOne});
  }

  void finish_totals(const A* totals) const override { scorer_.finish_totals(totals); }

 private:
  Table others() const {
    return {p_.dtype, by_source_ ? p_.grad_out.out : p_.in.value, {p_.heads, p_.value_size}};
  }

  template <int kHeads>
  ROWFOLD_INLINE void add_strip(const Strip<A, kHeads>& strip, A* state) const {
    const Block<A>& block = strip.block;
    Scores<A, kHeads> scores;
    Numbers<A, kHeads> fields[kGatScore];
    if (by_source_) gather_records(strip, fields, scores.terms);
    find_logits(scorer_, p_, strip, scores);

    // The weights' place first holds their gradients.
    if constexpr (S::kHasValues) {
      dots_(strip, block.neighbors, {own_[block.row], scores.weights.at});
    } else {
      scores.weights = {};
    }
    if (columns_) columns_.add_dots(strip, p_.grad_out.edge_out, by_source_, scores.weights);
    if (grad_weights_) add_edges(strip, grad_weights_, scores.weights);
    through_softmax(strip, fields, scores);

    if (by_source_) sum_(strip, block.neighbors, {scores.weights.at, state + value_state_});
    scorer_.add_gradient(strip, scores, state);
  }

  template <int kHeads>
  ROWFOLD_INLINE void gather_records(const Strip<A, kHeads>& strip, Numbers<A, kHeads>* fields,
                                     Numbers<A, kHeads>& gat_scores) const {
    const Matrix<const A> records = records_.from_column(kRecordFields * strip.first_head);
    const NodeId* targets = strip.block.neighbors;
    static_assert(3 * kBlockEdges <= kPlanPadding);
    // Two blocks ahead, since a vector's records may reach most of a block past a short row's end.
    for (int j = 0; prefetches_ && j < strip.count; ++j) {
      prefetch(records[targets[j + 2 * kBlockEdges]]);
    }
    strip.for_each_vector([&](int j) ROWFOLD_LAMBDA {
      Vec<A> read[kRecordFields];
      join_fields<A, kHeads>([&](int i) { return records[targets[j + i]]; }, 0, read);
      unrolled<kGatScore>([&](auto field) { fields[field].set(j, read[field]); });
      gat_scores.set(j, read[kGatScore]);
    });
  }

  // Turns logits into their gradients, and the weights' gradients into the weights.
  template <int kHeads>
  ROWFOLD_INLINE void through_softmax(const Strip<A, kHeads>& strip,
                                      const Numbers<A, kHeads>* fields,
                                      Scores<A, kHeads>& scores) const {
    const bool drops = p_.dropout.seed != nullptr;
    const bool weighs = static_cast<bool>(edge_weight_);
    const bool by_source = by_source_;
    Numbers<A, kHeads> draws;
    Numbers<A, kHeads> edge_weights;  // Then their gradients.
    if (drops) draw_factors(strip, p_.dropout, draws);
    if (weighs) read_edges(strip, edge_weight_, edge_weights);
    Vec<A> own[kGatScore] = {};
    if (!by_source) {
      const A* record = records_[strip.block.row] + kRecordFields * strip.first_head;
      unrolled<kGatScore>(
          [&](auto field) { own[field] = repeat<kHeads>(record + field * kHeads); });
    }
    strip.for_each_vector([&](int j) ROWFOLD_LAMBDA {
      const auto field = [&](RecordField f) { return by_source ? fields[f].get(j) : own[f]; };
      const Vec<A> softmax =
          exp_in_range(scores.logits.get(j) - field(kShift)) * field(kInverseSum);
      const Vec<A> grad_weight = scores.weights.get(j);
      const Vec<A> kept = drops ? softmax * draws.get(j) : softmax;
      const Vec<A> weight = weighs ? kept * edge_weights.get(j) : kept;
      if (weighs) edge_weights.set(j, kept * grad_weight);
      scores.logits.set(
          j, strip.only_edges(j, weight * grad_weight - softmax * field(kMeanGradient), 0));
      scores.weights.set(j, weight);
    });
    if (grad_edge_score_) write_edges(strip, scores.logits, grad_edge_score_);
    if (grad_edge_weight_) write_edges(strip, edge_weights, grad_edge_weight_);
  }

  const AttentionBackwardProblem& p_;
  const S scorer_;
  Matrix<const A> records_;
  bool by_source_;
  bool prefetches_;  // The records.
  EdgeColumns<A> columns_;
  Table own_;  // Of the values and the output's gradient, the one that belongs to the row.
  DotLoop<A> dots_;
  SumLoop<A> sum_;
  Output<A> grad_value_;
  Matrix<const A> edge_weight_;
  Matrix<const A> grad_weights_;
  Matrix<A> grad_edge_score_;
  Matrix<A> grad_edge_weight_;
  int64_t value_state_;
};

}  // namespace rowfold::ROWFOLD_TARGET

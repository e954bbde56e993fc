// The backward pass recomputes the weights in two sweeps, so that it needs no atomics: by target
// for what belongs to targets, edges and parameters, and by source for what belongs to sources.
#pragma once

#include "cpu/attention/forward.h"

namespace rowfold::ROWFOLD_TARGET {

/// What both sweeps need to know of each softmax, in one record that a single load fetches.
enum RecordField : uint8_t { kShift, kInverseSum, kMeanGradient, kRecordSize = 4 };

/// The weighted mean of a row's weight gradients is <grad_out, out>, so it takes no sweep.
template <class T>
[[gnu::flatten]] void fill_records(const AttentionBackwardProblem& p, int64_t row, Acc<T>* record) {
  using A = Acc<T>;
  const auto dot = [&](Rows a, Rows b, int64_t head, int64_t size) {
    Vec<A> sum{};
    for_each_span<T>(size, [&](auto span) {
      sum = fma(load(Matrix<const T>(a)[row] + head * size, span),
                load(Matrix<const T>(b)[row] + head * size, span), sum);
    });
    // Added up as the sweeps do it, so that a lone edge's logit gets a gradient of exactly 0.
    return sum_lanes(sum, sum, sum, sum)[0];
  };
  const A* saved = Matrix<const A>(p.out.softmax)[row];
  const Matrix<const A> weights(p.out.weights);
  const Matrix<const A> grad_weights(p.grad_out.weights);
  for (int64_t head = 0; head < p.heads; ++head, record += kRecordSize) {
    double of_weights = 0;
    for (int64_t e = p.plan.offsets[row]; grad_weights && e < p.plan.offsets[row + 1]; ++e) {
      of_weights += weights[p.plan.edge_ids[e]][head] * grad_weights[p.plan.edge_ids[e]][head];
    }
    const int64_t edge_size = p.score == Score::kDot ? p.edge_size : 0;
    record[kShift] = saved[2 * head];
    record[kInverseSum] = saved[2 * head + 1];
    record[kMeanGradient] = dot(p.out.out, p.grad_out.out, head, p.value_size) +
                            dot(p.out.edge_out, p.grad_out.edge_out, head, edge_size) +
                            static_cast<A>(of_weights);
    record[kRecordSize - 1] = 0;
  }
}

/// A row's state is the scorer's gradient, followed by the values' in a sweep by source.
template <class T>
class BackwardPass final : public Pass<Acc<T>> {
 public:
  using A = Acc<T>;

  BackwardPass(const AttentionBackwardProblem& problem, const Scorer<T>& scorer,
               Matrix<const A> records, bool by_source)
      : p_(problem),
        scorer_(scorer),
        multipliers_(problem),
        records_(records),
        by_source_(by_source),
        own_(by_source ? problem.in.value : problem.grad_out.out),
        other_(by_source ? problem.grad_out.out : problem.in.value),
        grad_weights_(problem.grad_out.weights),
        grad_edge_score_(by_source ? Rows{} : problem.grad_in.edge_score),
        grad_edge_weight_(by_source ? Rows{} : problem.grad_in.edge_weight),
        value_state_(problem.heads * scorer.gradient_size()),
        value_size_(by_source ? padded<A>(problem.value_size) : 0) {}

  int64_t state_size() const override { return value_state_ + p_.heads * value_size_; }

  [[gnu::flatten]] void add(const Block<A>& block, A* state) const override {
    const Heads heads{p_.heads, p_.value_size};
    const auto others = gather(other_, 0, block.neighbors);
    scorer_.logits(block);
    multipliers_.prefetch_next(block);
    if (by_source_) block.prefetch_next(records_, block.neighbors);

    // block.weights first holds the weights' gradients.
    dot_heads(own_[block.row], others, block.count, heads, block.weights);
    if (p_.score == Score::kDot && p_.edge_size > 0) {
      add_edge_dots<T>(p_, block, p_.grad_out.edge_out, block.weights);
    }
    for (int64_t head = 0; head < p_.heads; ++head) {
      block.for_each_vector([&](int j) { through_softmax(block, head, j); });
    }

    if (by_source_) {
      add_weighted_heads(block.count, heads, block.weights,
                         Matrix(state + value_state_, value_size_),
                         [&](int j) { return others.reader(j); });
    }
    scorer_.add_gradient(block, state);
  }

  void merge(A* state, const A* later) const override {
    for (Whole at; at.offset < state_size(); at.offset += kLanes<A>) {
      store(state, at, load(state, at) + load(later, at));
    }
  }

  [[gnu::flatten]] void finish(int64_t row, const A* state) const override {
    const A* grad_value = by_source_ ? state + value_state_ : nullptr;
    scorer_.finish_gradient(row, state, grad_value);
    const Matrix<T> out(p_.grad_in.value);
    for (int64_t head = 0; by_source_ && out && head < p_.heads; ++head) {
      copy_row(grad_value + head * value_size_, out[row] + head * p_.value_size, p_.value_size);
    }
  }

  void finish_totals(const A* totals) const override { scorer_.finish_totals(totals); }

 private:
  // Turns logits into their gradients, and the weights' gradients into the weights.
  void through_softmax(const Block<A>& block, int64_t head, int j) const {
    const Matrix<const A> records(records_.data + head * kRecordSize, records_.stride);
    Vec<A> record[kRecordSize];
    if (by_source_) {
      load_records<A>([&](int i) { return records[block.neighbors[j + i]]; }, record);
    } else {
      unrolled<kRecordSize>([&](auto field) { record[field] = splat(records[block.row][field]); });
    }
    const Whole at{j};
    const Vec<A> softmax =
        exp_nonpositive(load(block.logits[head], at) - record[kShift]) * record[kInverseSum];
    const Vec<A> kept = multipliers_.drop(block, head, j, softmax);
    const Vec<A> weight = multipliers_.weigh(block, head, j, kept);
    Vec<A> grad_weight = load(block.weights[head], at);
    if (grad_weights_) grad_weight += block.read(grad_weights_, head, j);
    const Vec<A> grad_logit = weight * grad_weight - softmax * record[kMeanGradient];

    store(block.weights[head], at, weight);
    store(block.logits[head], at, block.only_edges(j, grad_logit, 0));
    if (grad_edge_score_) block.write(grad_edge_score_, head, j, grad_logit);
    if (grad_edge_weight_) block.write(grad_edge_weight_, head, j, kept * grad_weight);
  }

  const AttentionBackwardProblem& p_;
  const Scorer<T>& scorer_;
  Multipliers<A> multipliers_;
  Matrix<const A> records_;
  bool by_source_;
  // Of the values and the output's gradient, the one that belongs to the row.
  Matrix<const T> own_;
  Matrix<const T> other_;
  Matrix<const A> grad_weights_;
  Matrix<A> grad_edge_score_;
  Matrix<A> grad_edge_weight_;
  int64_t value_state_;
  int64_t value_size_;
};

}  // namespace rowfold::ROWFOLD_TARGET

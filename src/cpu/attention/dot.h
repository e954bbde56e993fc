// The transformer's score.
#pragma once

#include "cpu/attention/edge_columns.h"
#include "cpu/attention/scorer.h"
#include "cpu/edge_features.h"

namespace rowfold::ROWFOLD_TARGET {

/// A row's state is the gradient of its own end and, by target, that of its edge query.
template <class A>
class DotScorer : public Scorer<A> {
 public:
  DotScorer(const AttentionBackwardProblem& problem, Stage stage)
      : Scorer<A>(problem, stage),
        scale_(static_cast<A>(problem.scale)),
        query_state_(problem.heads * padded<A>(problem.key_size)),
        columns_(problem),
        grad_features_(columns_ && this->by_target() ? problem.grad_in.edge_feat : Rows{}),
        own_rows_(problem.dtype, this->own_, {problem.heads, problem.key_size}),
        dots_(stage == Stage::kForward ? DotLoop<A>::template over<Fetch::kAll>(others())
                                       : DotLoop<A>::template over<Fetch::kFirstHalf>(others())),
        sum_(SumLoop<A>::template over<Fetch::kSecondHalf>(others())),
        grad_(problem.dtype, this->grad_own_, {problem.heads, problem.key_size}, this->plan()),
        grad_query_(problem.dtype, this->by_target() ? problem.grad_in.edge_query : Rows{},
                    columns_.heads(), this->plan()) {}

  PassSizes sizes() const { return {.feat = sums_features() ? this->p_.edge_size : 0}; }

  void open(const Block<A>& block) const { own_rows_.prefetch_own(block); }

  void score(const auto& strip, auto& scores) const {
    const Block<A>& block = strip.block;
    dots_(strip, block.neighbors, {own_rows_[block.row], scores.logits.at, columns_ ? 1 : scale_});
    if (!columns_) return;
    columns_.add_dots(strip, this->p_.in.edge_query, this->by_source(), scores.logits);
    strip.for_each_vector([&](int j) { scores.logits.set(j, scores.logits.get(j) * scale_); });
  }

  int64_t gradient_size() const { return query_state_ + (grad_query_ ? columns_.sums_size() : 0); }

  template <int kHeads>
  void add_gradient(const Strip<A, kHeads>& strip, Scores<A, kHeads>& scores, A* state) const {
    sum_(strip, strip.block.neighbors, {scores.logits.at, state});
    if (grad_query_) columns_.add_weighted(strip, {scores.logits.at, state + query_state_});
    if (grad_features_.data == nullptr) return;
    add_feature_gradient(strip.block, strip.first_head, kHeads, scores.logits.at,
                         scores.weights.at);
  }

  void close(const Block<A>& block) const {
    if (sums_features()) write_feature_gradient(block);
  }

  void finish(int64_t row, A* state, const A* /*grad_value*/) const {
    grad_.write(row, {state, &scale_});
    grad_query_.write(row, {state + query_state_, &scale_});
  }

 private:
  Table others() const {
    return {this->p_.dtype, this->other_, {this->p_.heads, this->p_.key_size}};
  }

  // If all heads share the features, their gradient is summed over the strips in block.grad_feat.
  bool sums_features() const { return grad_features_.data != nullptr && columns_.are_shared(); }

  [[gnu::noinline, gnu::flatten]] void add_feature_gradient(const Block<A>& block,
                                                            int64_t first_head, int heads,
                                                            const A* grads,
                                                            const A* weights) const {
    const AttentionBackwardProblem& p = this->p_;
    const int64_t size = p.edge_size;
    const int count = block.count;
    const bool sums = sums_features();
    const Matrix<A> summed = block.grad_feat;
    if (sums && first_head == 0) zero_row(summed.data, padded<A>(count * size));
    visit_stored<A>(p.dtype, [&]<class T>(T) {
      for (int head = 0; head < heads; ++head) {
        const int64_t column = (first_head + head) * size;
        const Matrix<T> out = Matrix<T>(grad_features_).from_column(column);
        for_each_span<A>(size, [&](auto span) {
          const Vec<A> as_key =
              load(Matrix<const T>(p.in.edge_query)[block.row] + column, span) * scale_;
          const Vec<A> as_value =
              load(Matrix<const T>(p.grad_out.edge_out)[block.row] + column, span);
          for (int j = 0, i = head; j < count; ++j, i += heads) {
            const Vec<A> grad = fma(as_key, splat(grads[i]), as_value * weights[i]);
            sums ? store(summed[j], span, load(summed[j], span) + grad)
                 : store(out[block.edge_ids[j]], span, grad);
          }
        });
      }
    });
  }

  [[gnu::noinline, gnu::flatten]] void write_feature_gradient(const Block<A>& block) const {
    visit_stored<A>(this->p_.dtype, [&]<class T>(T) {
      write_edge_rows(block, block.grad_feat, Matrix<T>(grad_features_));
    });
  }

  A scale_;
  int64_t query_state_;
  EdgeColumns<A> columns_;
  Rows grad_features_;
  Table own_rows_;
  DotLoop<A> dots_;
  SumLoop<A> sum_;
  Output<A> grad_;
  Output<A> grad_query_;
};

}  // namespace rowfold::ROWFOLD_TARGET

// With the transformer's score, an edge's features extend its key and its value by columns of
// their own, which meet a target's `edge_query` and make its `edge_out`.
#pragma once

#include "cpu/attention/row_loop.h"

namespace rowfold::ROWFOLD_TARGET {

template <class A>
class EdgeColumns {
 public:
  [[gnu::noinline]] explicit EdgeColumns(const AttentionProblem& problem)
      : p_(problem),
        size_(problem.score == Score::kDot ? problem.edge_size : 0),
        step_(problem.edge_heads == 1 ? 0 : size_),
        sum_(SumLoop<A>::template over<Fetch::kSecondHalf>(table())) {}

  explicit operator bool() const { return size_ > 0; }
  bool are_shared() const { return step_ == 0; }
  Heads heads() const { return {p_.heads, size_}; }
  int64_t sums_size() const { return p_.heads * padded<A>(size_); }

  void add_weighted(const auto& strip, const WeightedSum<A>& sum) const {
    sum_(strip, strip.block.edge_ids, sum);
  }

  /// Adds the dot product of each edge's features and its target's row of `per_target`.
  template <int kHeads>
  void add_dots(const Strip<A, kHeads>& strip, Rows per_target, bool by_source,
                Numbers<A, kHeads>& sums) const {
    add_dots(strip.block, strip.first_head, kHeads, per_target, by_source, sums.at);
  }

  /// The dot product of one head of two such rows, added up as add_dots does it.
  [[gnu::noinline, gnu::flatten]] A dot(Rows a, Rows b, int64_t row, int64_t head) const {
    Vec<A> sum{};
    visit_stored<A>(p_.dtype, [&]<class T>(T) {
      for_each_span<T>(head * size_, (head + 1) * size_, [&](auto span) {
        sum = fma(load(Matrix<const T>(a)[row], span), load(Matrix<const T>(b)[row], span), sum);
      });
    });
    return sum_lanes(sum, sum, sum, sum)[0];
  }

 private:
  Table table() const {
    Table features(p_.dtype, p_.in.edge_feat, heads());
    features.head_step = step_;
    return features;
  }

  [[gnu::noinline, gnu::flatten]] void add_dots(const Block<A>& block, int64_t first_head,
                                                int heads, Rows per_target, bool by_source,
                                                A* sums) const {
    visit_stored<A>(p_.dtype, [&]<class T>(T) {
      Matrix<const T> targets(per_target);
      if (!by_source) targets = {targets[block.row], 0};
      const auto features =
          gather(Matrix<const T>(p_.in.edge_feat), first_head * step_, block.edge_ids);
      const auto rows = gather(targets, first_head * size_, block.neighbors);
      const int64_t back = size_ - step_;  // A span counts columns from the first head's start.
      A dots[4][kBlockEdges];
      sum_heads(block.count, {heads, size_}, Matrix<A>(dots[0], kBlockEdges), [&](int j) {
        return [=, feature = features.fetcher(j), row = rows.fetcher(j)](int64_t head, auto span,
                                                                         Vec<A> sum) {
          auto own_span = span;
          own_span.offset -= head * back;
          return fma(feature(own_span), row(span), sum);
        };
      });
      for (int head = 0; head < heads; ++head) {
        for (int j = 0, count = block.count; j < count; ++j)
          sums[heads * j + head] += dots[head][j];
      }
    });
  }

  const AttentionProblem& p_;
  int64_t size_;
  int64_t step_;
  SumLoop<A> sum_;
};

}  // namespace rowfold::ROWFOLD_TARGET

// The forward pass reads each neighbour's key and value once, and writes nothing for an edge unless
// the weights are wanted.
#pragma once

#include "cpu/attention/edge_columns.h"
#include "cpu/attention/scorer.h"

namespace rowfold::ROWFOLD_TARGET {

/// An online softmax. A row's state is two vectors for each strip, its largest logits and partial
/// sums of the exponentials; then the weighted sums of the values, and of the edge features.
template <class A>
class SoftmaxPass : public Pass<A> {
 public:
  SoftmaxPass(const AttentionProblem& problem, const SumLoop<A>& values)
      : p_(problem),
        columns_(problem),
        values_(values),
        out_(problem.dtype, problem.out.out, {problem.heads, problem.value_size}, problem.plan),
        edge_out_(problem.dtype, problem.out.edge_out, columns_.heads(), problem.plan),
        value_sums_(count_strips<A>(problem.heads) * kStripSize),
        edge_sums_(value_sums_ + problem.heads * padded<A>(problem.value_size)) {}

  int64_t state_size() const final { return edge_sums_ + columns_.sums_size(); }

  void merge(A* state, const A* later) const final {
    cut_into_strips<A>(p_.heads, [&](int heads, int64_t first_head, int64_t index) {
      merge_strip(heads, first_head, index * kStripSize, state, later);
    });
  }

  [[gnu::flatten]] void finish(int64_t row, A* state) const final {
    A* saved = Matrix<A>(p_.out.softmax)[row];
    cut_into_strips<A>(p_.heads, [&](auto heads, int64_t first_head, int64_t index) {
      const Vec<A> shift = shift_of(load(state + index * kStripSize));
      const auto sum = sum_runs<heads>(load(state + index * kStripSize + kLanes<A>));
      const auto inverse = sum == 0 ? 0 : 1 / sum;
      unrolled<heads>([&](auto head) {
        saved[2 * (first_head + head)] = shift[head()];
        saved[2 * (first_head + head) + 1] = inverse[head()];
      });
    });
    out_.write(row, {state + value_sums_, saved + 1, 2});
    edge_out_.write(row, {state + edge_sums_, saved + 1, 2});
  }

 protected:
  /// Takes in a strip's logits, which it turns into weights.
  template <int kHeads>
  ROWFOLD_INLINE void add_logits(const Strip<A, kHeads>& strip, Numbers<A, kHeads>& logits,
                                 A* state) const {
    alignas(kVectorBytes) A factors[kLanes<A>];
    const bool rescales = exponentiate(strip, logits, state + strip.index * kStripSize, factors);
    drop_and_weigh(strip, p_, logits);
    const auto into = [&](int64_t sums) {
      return WeightedSum<A>{logits.at, state + sums, rescales ? factors : nullptr};
    };
    if (out_) values_(strip, strip.block.neighbors, into(value_sums_));
    if (columns_) columns_.add_weighted(strip, into(edge_sums_));
  }

  const AttentionProblem& p_;

 private:
  static constexpr int64_t kStripSize = 2 * kLanes<A>;

  // While every logit is -inf, shifting by 0 gives weights of 0 rather than NaN.
  ROWFOLD_INLINE static Vec<A> shift_of(Vec<A> largest) {
    return largest == -kInfinity<A> ? Vec<A>{} : largest;
  }

  // Returns whether what was summed before has to be multiplied by `factors`.
  template <int kHeads>
  ROWFOLD_INLINE static bool exponentiate(const Strip<A, kHeads>& strip, Numbers<A, kHeads>& logits,
                                          A* state, A* factors) {
    const bool is_first = strip.block.is_first;
    const Vec<A> before = is_first ? splat(-kInfinity<A>) : load(state);
    Vec<A> largest = before;
    strip.for_each_vector([&](int j) {
      logits.set(j, strip.only_edges(j, logits.get(j), -kInfinity<A>));
      largest = max(logits.get(j), largest);
    });
    largest = across_runs<kHeads>(largest, [](Vec<A> a, Vec<A> b) { return max(a, b); });
    const Vec<A> shift = shift_of(largest);
    Vec<A> sums{};
    if (!is_first) {
      store(factors, Whole{}, exp_in_range(before - shift));
      sums = load(state + kLanes<A>) * load(factors);
    }
    strip.for_each_vector([&](int j) {
      logits.set(j, exp_in_range(logits.get(j) - shift));
      sums += logits.get(j);
    });
    store(state, Whole{}, largest);
    store(state, Whole{kLanes<A>}, sums);
    return !is_first;
  }

  [[gnu::noinline, gnu::flatten]] void merge_strip(int heads, int64_t first_head, int64_t start,
                                                   A* state, const A* later) const {
    const Vec<A> largest = max(load(later + start), load(state + start));
    const Vec<A> mine = exp_in_range(load(state + start) - shift_of(largest));
    const Vec<A> theirs = exp_in_range(load(later + start) - shift_of(largest));
    const auto blend = [&](int64_t first, int64_t size, auto my_factor, auto their_factor) {
      for (Whole at{first}; at.offset < first + size; at.offset += kLanes<A>) {
        store(state, at, load(state, at) * my_factor + load(later, at) * their_factor);
      }
    };
    store(state, Whole{start}, largest);
    blend(start + kLanes<A>, kLanes<A>, mine, theirs);
    const int64_t value_size = padded<A>(p_.value_size);
    const int64_t edge_size = padded<A>(columns_.heads().size);
    for (int head = 0; head < heads; ++head) {
      blend(value_sums_ + (first_head + head) * value_size, value_size, mine[head], theirs[head]);
      blend(edge_sums_ + (first_head + head) * edge_size, edge_size, mine[head], theirs[head]);
    }
  }

  EdgeColumns<A> columns_;
  SumLoop<A> values_;
  Output<A> out_;
  Output<A> edge_out_;
  int64_t value_sums_;
  int64_t edge_sums_;
};

/// Where the logits of all edges are after a forward pass that is asked for the weights.
inline Rows kept_logits(const AttentionProblem& problem) {
  return problem.score == Score::kNone ? problem.in.edge_score : problem.out.weights;
}

template <class S, class A = typename S::Accumulator>
class ForwardPass final : public SoftmaxPass<A> {
 public:
  ForwardPass(const AttentionProblem& problem, const S& scorer)
      : SoftmaxPass<A>(
            problem, SumLoop<A>::template over<S::kReadsValues ? Fetch::kSecondHalf : Fetch::kAll>(
                         {problem.dtype, problem.in.value, {problem.heads, problem.value_size}})),
        scorer_(scorer),
        logits_(problem.score == Score::kNone ? Rows{} : kept_logits(problem)) {}

  [[gnu::flatten]] void add(const Block<A>& block, A* state) const override {
    scorer_.open(block);
    for_each_strip(block, this->p_.heads,
                   [this, state]<int kHeads>(const Strip<A, kHeads>& strip) ROWFOLD_LAMBDA {
                     Scores<A, kHeads> scores;
                     find_logits(scorer_, this->p_, strip, scores);
                     if (logits_) [[unlikely]] {
                       write_edges(strip, scores.logits, logits_);
                     }
                     this->add_logits(strip, scores.logits, state);
                   });
  }

 private:
  const S scorer_;
  Matrix<A> logits_;
};

/// Turns the kept logits into weights, once every softmax is known.
template <class A>
class WeightsPass final : public Pass<A> {
 public:
  explicit WeightsPass(const AttentionProblem& problem)
      : p_(problem), logits_(kept_logits(problem)) {}

  int64_t state_size() const override { return 0; }

  [[gnu::flatten]] void add(const Block<A>& block, A* /*state*/) const override {
    for_each_strip(block, p_.heads, [&]<int kHeads>(const Strip<A, kHeads>& strip) ROWFOLD_LAMBDA {
      const A* saved = Matrix<const A>(p_.out.softmax)[block.row] + 2 * strip.first_head;
      const Vec<A> shift = repeat_field<kHeads>(saved);
      const Vec<A> inverse_sum = repeat_field<kHeads>(saved + 1);
      Numbers<A, kHeads> weights;
      for_each_edge_vector(strip, logits_, [&](int j, Vec<A> logits) ROWFOLD_LAMBDA {
        weights.set(j, exp_in_range(logits - shift) * inverse_sum);
      });
      drop_and_weigh(strip, p_, weights);
      write_edges(strip, weights, Matrix<A>(p_.out.weights));
    });
  }

  void merge(A* /*state*/, const A* /*later*/) const override {}
  void finish(int64_t /*row*/, A* /*state*/) const override {}

 private:
  // Each head's softmax is saved as a pair.
  template <int kHeads>
  ROWFOLD_INLINE static Vec<A> repeat_field(const A* first) {
    if constexpr (kHeads == 1) {
      return splat(*first);
    } else {
      const auto run = join<A, 1, kHeads>([=](int head) { return first + int64_t{2} * head; }, 0);
      return repeat<kHeads>(reinterpret_cast<const A*>(&run));
    }
  }

  const AttentionProblem& p_;
  Matrix<const A> logits_;
};

}  // namespace rowfold::ROWFOLD_TARGET

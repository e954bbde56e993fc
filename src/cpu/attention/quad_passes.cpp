// The passes of forward.h and backward.h, four heads at a time: see quads.h.
// They run in the same sweeps, and read the same bytes.
#include "cpu/attention/quad_passes.h"

#include "cpu/attention/forward.h"
#include "cpu/attention/quad_scorers.h"

namespace rowfold::ROWFOLD_TARGET::quads {
namespace {

template <class Size>
Strip<Size> strip_of(const Problem& p, const Block<float>& block, int64_t first_head,
                     Size head_size) {
  return {block.neighbors, block.row, block.count, block.is_first, p.splits, first_head, head_size};
}

// What dropout multiplies each weight by.
[[gnu::noinline, gnu::flatten]] void draw_factors(const Multipliers<float>& multipliers,
                                                  const Block<float>& block, int64_t first_head,
                                                  int splits, Quads& out) {
  block.for_each_vector([&](int j) {
    Floats heads[4];
    unrolled<4>([&](auto h) {
      heads[h] = multipliers.drop(block, (first_head + h) >> splits, j, splat(1.F));
    });
    unrolled<4>([&]<int kPart>(std::integral_constant<int, kPart>) {
      constexpr auto kPick = [](int i) { return kPart * kVectorEdges + i / 4 + i % 2 * kWidth; };
      out.set(j + kPart * kVectorEdges,
              shuffle(shuffle(heads[0], heads[1], kPick), shuffle(heads[2], heads[3], kPick),
                      [](int i) { return i + i / 2 % 2 * kWidth; }));
    });
  });
}

// While every logit is -inf, shifting by 0 gives weights of 0 rather than NaN.
ROWFOLD_INLINE Floats shift_of(Floats largest) {
  return largest == -kInfinity<float> ? Floats{} : largest;
}

// A strip's state is a vector of its largest logits, a vector of partial sums of the exponentials,
// and the weighted sums of the values.
template <class Scorer>
class Forward final : public Pass<float> {
 public:
  Forward(const Problem& problem, const Scorer& scorer)
      : p_(problem),
        scorer_(scorer),
        multipliers_(problem),
        out_(problem.out.out, problem, problem.plan),
        strip_size_(kValueSums + 4 * padded<float>(problem.value_size)) {}

  int64_t state_size() const override { return p_.heads / 4 * strip_size_; }

  void add(const Block<float>& block, float* state) const override {
    visit_head_size(p_.value_size, [&](auto size) { add(block, size, state); });
  }

  template <class Size>
  [[gnu::noinline, gnu::flatten]] void add(const Block<float>& block, Size size,
                                           float* state) const {
    for (int64_t head = 0; head < p_.heads; head += 4, state += strip_size_) {
      const auto strip = strip_of(p_, block, head, size);
      Quads weights;
      scorer_.logits(strip, {}, weights);
      Quads factors;
      factors.set(0, exponentiate(strip, weights, state));
      if (p_.dropout.seed != nullptr) drop(block, strip, weights);
      add_weighted(strip, p_.in.value, typename Scorer::ValueFetch{}, weights, state + kValueSums,
                   [&](int h, Floats sum) { return sum * factors.splat_of(0, h); });
    }
  }

  void merge(float* state, const float* later) const override {
    for (int64_t head = 0; head < p_.heads; head += 4, state += strip_size_, later += strip_size_) {
      const Floats largest = max(load(later), load(state));
      const Floats mine = exp_nonpositive(load(state) - shift_of(largest));
      const Floats theirs = exp_nonpositive(load(later) - shift_of(largest));
      store(state, Whole{}, largest);
      store(state, Whole{kSums}, load(state + kSums) * mine + load(later + kSums) * theirs);
      for (Whole at{kValueSums}; at.offset < strip_size_; at.offset += kWidth) {
        const int64_t h = (at.offset - kValueSums) / padded<float>(p_.value_size);
        store(state, at, load(state, at) * mine[h] + load(later, at) * theirs[h]);
      }
    }
  }

  [[gnu::flatten]] void finish(int64_t row, const float* state) const override {
    float* saved = Matrix<float>(p_.out.softmax)[row];
    for (int64_t head = 0; head < p_.heads; head += 4, state += strip_size_) {
      const auto sum = fold<4>(load(state + kSums), kPlus);
      const auto inverse = sum == 0 ? 0 : 1 / sum;
      const Floats shift = shift_of(load(state));
      unrolled<4>([&](auto h) {
        saved[2 * p_.whole(head + h)] = shift[h()];
        saved[2 * p_.whole(head + h) + 1] = inverse[h()];
      });
      out_.write(row, head, [&](int h, auto span) {
        return out_.sum(state + kValueSums, h, span) * inverse[h];
      });
    }
  }

 private:
  static constexpr int64_t kSums = kWidth;
  static constexpr int64_t kValueSums = int64_t{2} * kWidth;

  // Turns logits into weights. Returns the factors for what was summed before them.
  static Floats exponentiate(const auto& strip, Quads& logits, float* state) {
    const Floats before = strip.is_first ? splat(-kInfinity<float>) : load(state);
    Floats largest = before;
    strip.for_each_vector([&](int j) {
      logits.set(j, strip.only_edges(j, logits.get(j), -kInfinity<float>));
      largest = max(logits.get(j), largest);
    });
    largest = across_edges(largest, [](Floats a, Floats b) { return max(a, b); });
    const Floats shift = shift_of(largest);
    const Floats factors = strip.is_first ? Floats{} : exp_nonpositive(before - shift);
    Floats sums = load(state + kSums) * factors;
    strip.for_each_vector([&](int j) {
      logits.set(j, exp_nonpositive(logits.get(j) - shift));
      sums += logits.get(j);
    });
    store(state, Whole{}, largest);
    store(state, Whole{kSums}, sums);
    return factors;
  }

  void drop(const Block<float>& block, const auto& strip, Quads& weights) const {
    Quads kept;
    draw_factors(multipliers_, block, strip.first_head, strip.splits, kept);
    strip.for_each_vector([&](int j) { weights.set(j, weights.get(j) * kept.get(j)); });
  }

  const Problem& p_;
  const Scorer& scorer_;
  Multipliers<float> multipliers_;
  Output out_;
  int64_t strip_size_;
};

// The weighted mean of a row's weight gradients is <grad_out, out>. It is added up as the sweeps
// add up each of them, so that a lone edge's logit gets a gradient of exactly 0.
[[gnu::flatten]] void fill_records(const Problem& p, NodeId row, Record* record) {
  const float* saved = Matrix<const float>(p.out.softmax)[row];
  for (int64_t head = 0; head < p.heads; head += 4, ++record) {
    const Strip<int64_t> strip{&row, row, 1, true, p.splits, head, p.value_size};
    Quads means;
    dot_heads(strip, strip.columns_of(p.grad_out.out)[row], p.out.out, Fetch<0, 0>{}, means);
    unrolled<4>([&](auto h) {
      record->shift[h] = saved[2 * p.whole(head + h)];
      record->inverse_sum[h] = saved[2 * p.whole(head + h) + 1];
      record->mean_gradient[h] = means.numbers[h];
      if (p.score != Score::kGat) return;
      record->score[h] = Matrix<const float>(p.in.dst)[row][p.whole(head + h)];
    });
  }
}

// A strip's state is the scorer's gradient, followed by the values' in a sweep by source.
template <class Scorer>
class Backward final : public Pass<float> {
 public:
  Backward(const Problem& problem, const Scorer& scorer, const Record* records)
      : p_(problem),
        scorer_(scorer),
        multipliers_(problem),
        records_(records),
        grad_value_(kBySource ? problem.grad_in.value : Rows{}, problem, problem.transpose),
        value_state_(scorer.gradient_size()),
        strip_size_(value_state_ + (kBySource ? 4 * padded<float>(problem.value_size) : 0)) {}

  int64_t state_size() const override { return p_.heads / 4 * strip_size_; }

  void add(const Block<float>& block, float* state) const override {
    visit_head_size(p_.value_size, [&](auto size) { add(block, size, state); });
  }

  template <class Size>
  [[gnu::noinline, gnu::flatten]] void add(const Block<float>& block, Size size,
                                           float* state) const {
    // Of the values and the output's gradient, one belongs to the row.
    const Rows own = kBySource ? p_.in.value : p_.grad_out.out;
    const Rows other = kBySource ? p_.grad_out.out : p_.in.value;
    using FirstFetch = std::conditional_t<kBySource, Fetch<0, 2>, typename Scorer::ValueFetch>;
    for (int64_t head = 0; head < p_.heads; head += 4, state += strip_size_) {
      const auto strip = strip_of(p_, block, head, size);
      const Matrix<const Record> records(records_ + head / 4, p_.heads / 4);
      if (kBySource) block.prefetch_next(records, block.neighbors);
      Quads logits;
      Quads weights;
      scorer_.logits(strip, records, logits);
      dot_heads(strip, own_row(strip, own), other, FirstFetch{}, weights);
      through_softmax(block, strip, records, logits, weights);
      if (kBySource) add_weighted(strip, other, Fetch<2, 4>{}, weights, state + value_state_);
      scorer_.add_gradient(strip, records, logits, state, block.totals);
    }
  }

  void merge(float* state, const float* later) const override {
    for (Whole at; at.offset < state_size(); at.offset += kWidth) {
      store(state, at, load(state, at) + load(later, at));
    }
  }

  [[gnu::flatten]] void finish(int64_t row, const float* state) const override {
    for (int64_t head = 0; head < p_.heads; head += 4, state += strip_size_) {
      const float* sums = state + value_state_;
      scorer_.finish(row, head, state, sums);
      if (!kBySource) continue;
      grad_value_.write(row, head,
                        [&](int h, auto span) { return grad_value_.sum(sums, h, span); });
    }
  }

  void finish_totals(const float* totals) const override { scorer_.finish_totals(totals); }

 private:
  static constexpr bool kBySource = Scorer::kBySource;

  // Turns logits into their gradients, and the weights' gradients into the weights.
  void through_softmax(const Block<float>& block, const auto& strip, Matrix<const Record> records,
                       Quads& logits, Quads& weights) const {
    const bool drops = p_.dropout.seed != nullptr;
    Quads kept;
    if (drops) draw_factors(multipliers_, block, strip.first_head, strip.splits, kept);
    strip.for_each_vector([&](int j) {
      const auto field = [&](auto member) {
        return join([&](int i) {
          return records[kBySource ? strip.neighbors[j + i] : strip.row]->*member;
        });
      };
      const Floats softmax =
          exp_nonpositive(logits.get(j) - field(&Record::shift)) * field(&Record::inverse_sum);
      const Floats weight = drops ? softmax * kept.get(j) : softmax;
      const Floats grad = weight * weights.get(j) - softmax * field(&Record::mean_gradient);
      logits.set(j, strip.only_edges(j, grad, 0));
      weights.set(j, weight);
    });
  }

  const Problem& p_;
  const Scorer& scorer_;
  Multipliers<float> multipliers_;
  const Record* records_;
  Output grad_value_;
  int64_t value_state_;
  int64_t strip_size_;
};

template <Stage kStage, class F>
void visit_scorer(const Problem& problem, const F& f) {
  if (problem.score == Score::kGat) return f(Gat<kStage>(problem));
  if (problem.score == Score::kGatv2) return f(Gatv2<kStage>(problem));
  return f(Dot<kStage>(problem));
}

PassSizes sizes_of(const AttentionProblem& p, int64_t totals) {
  return {.totals = totals, .work = p.heads * (p.key_size + p.value_size + 4)};
}

template <Stage kStage>
void sweep_backward(const Problem& problem, const Record* records, const Context& context) {
  constexpr bool kBySource = kStage == Stage::kBySource;
  visit_scorer<kStage>(problem, [&](const auto& scorer) {
    const Backward pass(problem, scorer, records);
    sweep_blocks(kBySource ? problem.transpose : problem.plan, kBySource, pass,
                 sizes_of(problem, scorer.num_totals()), context);
  });
}

// Narrower rows would leave lanes empty once they are split.
constexpr int64_t kLeastSplitWidth = 64;

int splits_of(const AttentionProblem& p) {
  const int64_t width = p.heads * p.value_size;
  return p.heads <= 2 && width >= kLeastSplitWidth && width % 4 == 0 ? 3 - static_cast<int>(p.heads)
                                                                     : 0;
}

// A problem with its heads split, and the memory that this takes.
class Split {
 public:
  Split(const AttentionBackwardProblem& whole, const Context& context)
      : problem_{whole, splits_of(whole)},
        scores_(context, splits_scores() ? 4 * whole.plan.num_cols : 0) {
    problem_.heads <<= problem_.splits;
    problem_.value_size >>= problem_.splits;
    if (whole.score != Score::kGat) problem_.key_size >>= problem_.splits;
    if (!splits_scores()) return;
    const Matrix<const float> from(whole.in.src);
    const Matrix<float> to(scores_.data(), 4);
    const int threads = threads_for(whole.plan.num_cols * kLineBytes, context.threads);
    parallel_for(whole.plan.num_cols, threads, [&](int64_t first, int64_t last, int) {
      for (int64_t row = first; row < last; ++row) {
        unrolled<4>([&](auto h) { to[row][h] = from[row][problem_.whole(h)]; });
      }
    });
    problem_.in.src = {to.data, to.stride};
  }

  const Problem& problem() const { return problem_; }

 private:
  bool splits_scores() const { return problem_.splits > 0 && problem_.score == Score::kGat; }

  Problem problem_;
  Scratch<float> scores_;
};

}  // namespace

bool can_attend(const AttentionProblem& p) {
  // With no edges, an array for each of them may be given and yet be null.
  const bool has_edge_arrays = p.in.edge_feat.data != nullptr || p.in.edge_score.data != nullptr ||
                               p.in.edge_weight.data != nullptr || p.out.weights.data != nullptr ||
                               p.edge_size > 0;
  const bool has_scorer =
      p.score == Score::kGat || p.score == Score::kGatv2 || p.score == Score::kDot;
  return p.dtype == DType::kFloat32 && has_scorer && (p.heads % 4 == 0 || splits_of(p) > 0) &&
         p.heads * p.value_size > 0 && (p.score == Score::kGat || p.key_size == p.value_size) &&
         !has_edge_arrays && p.plan.num_edges > 0;
}

void attention(const AttentionProblem& whole, const Context& context) {
  const Split split({whole}, context);
  const Problem& problem = split.problem();
  visit_scorer<Stage::kForward>(problem, [&](const auto& scorer) {
    const Forward pass(problem, scorer);
    sweep_blocks(problem.plan, false, pass, sizes_of(problem, 0), context);
  });
}

void attention_backward(const AttentionBackwardProblem& whole, const Context& context) {
  const Split split(whole, context);
  const Problem& problem = split.problem();
  const int64_t rows = problem.plan.num_rows;
  const int64_t strips = problem.heads / 4;
  const Scratch<Record> records(context, rows * strips);
  const int threads = threads_for(rows * problem.heads * problem.value_size * 8, context.threads);
  parallel_for(rows, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t row = first; row < last; ++row) {
      fill_records(problem, static_cast<NodeId>(row), records.data() + row * strips);
    }
  });
  if (problem.for_targets) sweep_backward<Stage::kByTarget>(problem, records.data(), context);
  if (problem.for_sources) sweep_backward<Stage::kBySource>(problem, records.data(), context);
}

}  // namespace rowfold::ROWFOLD_TARGET::quads

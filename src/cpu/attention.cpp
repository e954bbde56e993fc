// Attention is a sweep (pass.h) of a pass (attention/forward.h, backward.h) that calls a scorer
// (gat.h, gatv2.h, dot.h). They meet through one virtual call a block, so they do not multiply.
#include "cpu/attention/backward.h"
#include "cpu/attention/dot.h"
#include "cpu/attention/forward.h"
#include "cpu/attention/gat.h"
#include "cpu/attention/gatv2.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class A>
PassSizes sizes_of(const AttentionProblem& p, int64_t totals) {
  constexpr int64_t kLine = kLineBytes / sizeof(A);
  const bool adds_features = p.score == Score::kGatv2 && p.in.edge_feat.data != nullptr;
  return {.heads = p.heads,
          .feat = p.edge_heads * p.edge_size,
          .projected = adds_features ? p.heads * p.key_size : 0,
          .totals = totals,
          .work = p.heads * (p.key_size + p.value_size + kLine)};
}

template <class T, class F>
void visit_scorer(const AttentionBackwardProblem& problem, bool by_source, const F& f) {
  switch (problem.score) {
    case Score::kNone:
      return f(ZeroScorer<T>(problem, by_source));
    case Score::kGat:
      return f(GatScorer<T>(problem, by_source));
    case Score::kGatv2:
      return f(Gatv2Scorer<T>(problem, by_source));
    case Score::kDot:
      return f(DotScorer<T>(problem, by_source));
  }
}

template <class T>
void forward(const AttentionBackwardProblem& problem, const Context& context) {
  visit_scorer<T>(problem, false, [&](const Scorer<T>& scorer) {
    const auto run = [&](const Pass<Acc<T>>& pass) {
      sweep_blocks(problem.plan, false, pass, sizes_of<Acc<T>>(problem, 0), context);
    };
    run(ForwardPass<T>(problem, scorer));
    if (problem.out.weights.data != nullptr) run(WeightsPass<T>(problem, scorer));
  });
}

template <class T>
void backward(const AttentionBackwardProblem& problem, const Context& context) {
  using A = Acc<T>;
  const int64_t rows = problem.plan.num_rows;
  const int64_t record_width = problem.heads * kRecordSize;
  const Scratch<A> records(context, rows * record_width);
  const int threads = sweep_threads(problem.plan, record_width * sizeof(A), context);
  parallel_for(rows, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t row = first; row < last; ++row) {
      fill_records<T>(problem, row, records.data() + row * record_width);
    }
  });

  const auto run = [&](const PlanView& plan, bool by_source) {
    visit_scorer<T>(problem, by_source, [&](const Scorer<T>& scorer) {
      const BackwardPass<T> pass(problem, scorer, {records.data(), record_width}, by_source);
      sweep_blocks(plan, by_source, pass, sizes_of<A>(problem, scorer.num_totals()), context);
    });
  };
  if (problem.for_targets) run(problem.plan, false);
  if (problem.for_sources) run(problem.transpose, true);
}

}  // namespace

void attention(const AttentionProblem& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { forward<T>({problem}, context); });
}

void attention_backward(const AttentionBackwardProblem& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { backward<T>(problem, context); });
}

}  // namespace rowfold::ROWFOLD_TARGET

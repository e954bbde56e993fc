// Attention is a sweep of a pass (attention/forward.h, backward.h) that calls a scorer (gat.h,
// gatv2.h, dot.h). Both work a strip at a time (strip.h), and leave its rows to row_loop.h.
#include "cpu/attention/backward.h"
#include "cpu/attention/dot.h"
#include "cpu/attention/forward.h"
#include "cpu/attention/gat.h"
#include "cpu/attention/gatv2.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class A, class F>
void visit_scorer(const AttentionBackwardProblem& problem, Stage stage, const F& f) {
  switch (problem.score) {
    case Score::kNone:
      return f(ZeroScorer<A>(problem, stage));
    case Score::kGat:
      return f(GatScorer<A>(problem, stage));
    case Score::kGatv2:
      return f(Gatv2Scorer<A>(problem, stage));
    case Score::kDot:
      return f(DotScorer<A>(problem, stage));
  }
}

template <class A>
void run(const AttentionProblem& p, const PlanView& plan, const Pass<A>& pass, PassSizes sizes,
         const Context& context) {
  sizes.work = p.heads * (p.key_size + p.value_size + kLineBytes / int64_t{sizeof(A)});
  sweep_blocks(plan, pass, sizes, context);
}

template <class A>
void forward(const AttentionBackwardProblem& p, const Context& context) {
  visit_scorer<A>(p, Stage::kForward, [&](const auto& scorer) {
    run<A>(p, p.plan, ForwardPass(p, scorer), scorer.sizes(), context);
  });
  if (p.out.weights.data != nullptr) run<A>(p, p.plan, WeightsPass<A>(p), {}, context);
}

template <class A>
void backward(const AttentionBackwardProblem& p, const Context& context) {
  const int64_t rows = p.plan.num_rows;
  const Scratch<A> memory(context, rows * p.heads * kRecordFields);
  const Matrix<A> records(memory.data(), p.heads * kRecordFields);
  const RecordMaker<A> maker(p);
  const int64_t edges = p.grad_out.weights.data != nullptr ? p.plan.num_edges : 0;
  const int64_t numbers =
      rows * p.heads * (2 * p.value_size + kRecordFields) + edges * (2 * p.heads + 16);
  parallel_for(rows, threads_for(numbers * sizeof(A), context.threads),
               [&](int64_t first, int64_t last, int) { maker.fill(first, last, records); });

  const auto run_stage = [&](Stage stage) {
    visit_scorer<A>(p, stage, [&]<class S>(const S& scorer) {
      const BackwardPass<S> pass(p, scorer, {records.data, records.stride});
      run<A>(p, scorer.plan(), pass, scorer.sizes(), context);
    });
  };
  if (p.for_targets) run_stage(Stage::kByTarget);
  if (p.for_sources) run_stage(Stage::kBySource);
}

}  // namespace

void attention(const AttentionProblem& problem, const Context& context) {
  (problem.dtype == DType::kFloat64 ? forward<double> : forward<float>)({problem}, context);
}

void attention_backward(const AttentionBackwardProblem& problem, const Context& context) {
  (problem.dtype == DType::kFloat64 ? backward<double> : backward<float>)(problem, context);
}

}  // namespace rowfold::ROWFOLD_TARGET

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

// A GAT score's gradient at a target is the sum of those at its edges. If the sweep by source
// leaves them in memory, they spare a second sweep over the values. That is allowed while they take
// no more room than two copies of the values.
bool needs_one_sweep(const AttentionBackwardProblem& p) {
  const bool has_room = p.plan.num_edges <= 2 * p.plan.num_cols * p.value_size;
  return p.score == Score::kGat && p.for_sources && p.for_targets &&
         (has_room || p.grad_in.edge_feat.data != nullptr);
}

template <class A>
void sum_by_target(const AttentionBackwardProblem& p, const Context& context) {
  const Matrix<const A> terms(p.grad_in.edge_feat);
  const PlanView& plan = p.plan;
  const int threads = sweep_threads(plan, p.heads * int64_t{sizeof(A)}, context);
  parallel_for(plan.num_rows, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t row = first; row < last; ++row) {
      for_each_span<A>(p.heads, [&](auto span) {
        Vec<A> sum{};
        for (int64_t e = plan.offsets[row]; e < plan.offsets[row + 1]; ++e) {
          prefetch(terms[plan.edge_ids[e + kBlockEdges]] + span.offset);
          sum += load(terms[plan.edge_ids[e]], span);
        }
        store(Matrix<A>(p.grad_in.dst)[row], span, sum);
      });
    }
  });
}

template <class A>
void backward(const AttentionBackwardProblem& given, const Context& context) {
  AttentionBackwardProblem p = given;
  const bool is_one_sweep = needs_one_sweep(p);
  const bool lacks_terms =
      is_one_sweep && p.grad_in.edge_feat.data == nullptr && p.grad_in.dst.data != nullptr;
  const Scratch<A> terms(context, lacks_terms ? p.plan.num_edges * p.heads : 0);
  if (lacks_terms) p.grad_in.edge_feat = {terms.data(), p.heads};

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
  if (is_one_sweep) {
    run_stage(Stage::kOnlyBySource);
    if (p.grad_in.dst.data != nullptr) sum_by_target<A>(p, context);
    return;
  }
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

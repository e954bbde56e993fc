#include "cuda/attention/backward.cuh"
#include "cuda/attention/passes.cuh"

namespace rowfold::cuda {

void fill_records(const AttentionArgs& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) {
    sweep<RecordsPass<T>>(problem.plan, problem.layout<T>().with_whole_heads(), problem, context,
                          {problem.grad_out.weights.data != nullptr});
  });
}

void sum_target_terms(const AttentionArgs& problem, const Context& context) {
  const auto run =
      problem.dtype == DType::kFloat64 ? sweep<TermsPass<double>> : sweep<TermsPass<float>>;
  run(problem.plan, Layout(problem.heads, 1, 1), problem, context, {});
}

void target_rows(const AttentionArgs& problem, const int* only_if, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) {
    sweep_with_scorer<BackwardPass, false, T>(problem.plan, problem, context, {true, only_if});
  });
}

}  // namespace rowfold::cuda

// A task owns its edges' results. It reads one row for each edge, and writes a scalar a head.
#include "cpu/block.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T>
[[gnu::noinline, gnu::flatten]] void run_task(const EdgeDotProblem& problem, const Task& task) {
  using A = Acc<T>;
  const PlanView& plan = problem.plan;
  const Matrix<const T> x_col(problem.x_col);
  const Matrix<const T> x_row(problem.x_row);
  const Matrix<A> out(static_cast<A*>(problem.out), problem.heads);
  const int64_t size = problem.head_size;

  for (int64_t row = task.row_begin; row < task.row_end; ++row) {
    const auto degree = static_cast<A>(plan.offsets[row + 1] - plan.offsets[row]);
    const int64_t end = min(plan.offsets[row + 1], task.edge_end);
    for (int64_t e = max(plan.offsets[row], task.edge_begin); e < end; e += kBlockEdges) {
      const auto count = static_cast<int>(min<int64_t>(kBlockEdges, end - e));
      for (int j = 0; j < count; ++j) prefetch(out[plan.edge_ids[e + j + kBlockEdges]]);
      for (int64_t head = 0; head < problem.heads; ++head) {
        A dots[kBlockEdges];
        dot_rows(x_row[row] + head * size, gather(x_col, head * size, plan.neighbors + e), count,
                 size, dots);
        for (int j = 0; j < count; ++j) {
          out[plan.edge_ids[e + j]][head] = problem.mean ? dots[j] / degree : dots[j];
        }
      }
    }
  }
}

template <class T>
struct EdgeDot : Operation<Acc<T>> {
  const EdgeDotProblem& problem;

  SweepSizes sizes() const {
    return {.edge_bytes = problem.heads * problem.head_size * int64_t{sizeof(T)}};
  }
  void run(const Task& task, const TaskMemory<Acc<T>>& /*memory*/) const {
    run_task<T>(problem, task);
  }
};

}  // namespace

void edge_dot(const EdgeDotProblem& problem, const Context& context) {
  visit_float(problem.dtype,
              [&]<class T>(T) { sweep(problem.plan, EdgeDot<T>{{}, problem}, context); });
}

}  // namespace rowfold::ROWFOLD_TARGET

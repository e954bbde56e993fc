// A task owns its edges' results. It reads one row for each edge, and writes a scalar a head.
#include "cpu/block.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T>
class EdgeDot : public Operation<Acc<T>> {
 public:
  using A = Acc<T>;

  explicit EdgeDot(const EdgeDotProblem& problem) : p_(problem) {}

  SweepSizes sizes() const { return {.edge_bytes = p_.heads * p_.head_size * int64_t{sizeof(T)}}; }

  [[gnu::noinline, gnu::flatten]] void run(const Task& task,
                                           const TaskMemory<A>& /*memory*/) const {
    const PlanView& plan = p_.plan;
    const Matrix<const T> x_col(p_.x_col);
    const Matrix<const T> x_row(p_.x_row);
    const Matrix<A> out(static_cast<A*>(p_.out), p_.heads);
    const int64_t heads = p_.heads;
    const int64_t size = p_.head_size;
    const bool mean = p_.mean;

    for_each_row(plan, task, [&](int64_t row, int64_t begin, int64_t end) {
      const auto degree = static_cast<A>(plan.offsets[row + 1] - plan.offsets[row]);
      for (int64_t e = begin; e < end; e += kBlockEdges) {
        const auto count = static_cast<int>(min<int64_t>(kBlockEdges, end - e));
        for (int j = 0; j < count; ++j) prefetch(out[plan.edge_ids[e + j + kBlockEdges]]);
        for (int64_t head = 0; head < heads; ++head) {
          A dots[kBlockEdges];
          dot_rows(x_row[row] + head * size, gather(x_col, head * size, plan.neighbors + e), count,
                   size, dots);
          for (int j = 0; j < count; ++j) {
            out[plan.edge_ids[e + j]][head] = mean ? dots[j] / degree : dots[j];
          }
        }
      }
    });
  }

 private:
  const EdgeDotProblem& p_;
};

}  // namespace

void edge_dot(const EdgeDotProblem& problem, const Context& context) {
  visit_float(problem.dtype,
              [&]<class T>(T) { sweep(problem.plan, EdgeDot<T>(problem), context); });
}

}  // namespace rowfold::ROWFOLD_TARGET

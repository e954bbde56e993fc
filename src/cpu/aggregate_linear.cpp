// Aggregation, then a dense product, a block of rows at a time: the block goes from one kernel to
// the other through a core's cache. The bits are those of the two kernels run one after the other.
#include "core/host/sharing.h"
#include "core/host/strategy.h"
#include "cpu/dense.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

constexpr int64_t kBlockRows = 48;

Rows from_row(Rows rows, int64_t first) {
  return {rows.data != nullptr ? Matrix<float>(rows)[first] : nullptr, rows.stride};
}

// The same edges with no rows yet, and no statistics that would have the features packed.
AggregateProblem without_rows(const AggregateProblem& whole) {
  AggregateProblem part = whole;
  part.plan = {.num_cols = whole.plan.num_cols,
               .num_edges = whole.plan.num_edges,
               .neighbors = whole.plan.neighbors,
               .edge_ids = whole.plan.edge_ids};
  return part;
}

// Heavy rows need every thread, so they are aggregated beforehand: the i-th into row i of `out`.
void aggregate_heavy_rows(const AggregateProblem& whole, Rows out, const Context& context) {
  const PlanView& plan = whole.plan;
  const int64_t count = plan.stats.heavy_rows;
  if (count == 0) return;
  const auto* row_scale = static_cast<const float*>(whole.row_scale);
  const Scratch<int64_t> offsets(context, count + 1);  // Only for the degrees.
  const Scratch<float> scales(context, count);
  const Scratch<HeavyRow> rows(context, count);
  const Scratch<Task> tasks(context, plan.num_chunks);
  for (const Task* task = plan.tasks; task < plan.tasks + plan.num_tasks; ++task) {
    if (task->chunk >= 0) tasks.data()[task->chunk] = *task;
  }
  offsets.data()[0] = 0;
  for (NodeId i = 0; i < count; ++i) {
    const auto [row, first, last] = plan.heavy_rows[i];
    offsets.data()[i + 1] = offsets.data()[i] + plan.offsets[row + 1] - plan.offsets[row];
    scales.data()[i] = row_scale != nullptr ? row_scale[row] : 1;
    rows.data()[i] = {i, first, last};
    for (Task* task = tasks.data() + first; task < tasks.data() + last; ++task) {
      task->row_begin = i;
      task->row_end = i + 1;
    }
  }
  AggregateProblem part = without_rows(whole);
  part.plan.num_rows = part.plan.stats.heavy_rows = count;
  part.plan.num_tasks = part.plan.num_chunks = plan.num_chunks;
  part.plan.offsets = offsets.data();
  part.plan.tasks = tasks.data();
  part.plan.heavy_rows = rows.data();
  part.row_scale = scales.data();
  part.out = out;
  aggregate(part, context);
}

class BlockwiseProduct {
 public:
  BlockwiseProduct(const LinearProblem& problem, const Context& context)
      : sum_(problem.sum),
        product_(problem.product),
        plan_(sum_.plan),
        stride_(round_up(sum_.head_size, kLineBytes / sizeof(float))),
        threads_(sweep_threads(plan_, (product_.depth + product_.columns) * 4, context)),
        serial_{1, context.allocator},
        weights_(product_, threads_, context),
        heavy_(context, plan_.stats.heavy_rows * stride_),
        blocks_(context, threads_ * kBlockRows * stride_) {
    aggregate_heavy_rows(sum_, {heavy_.data(), stride_}, context);
  }

  void run() const {
    // Multiplying a row costs about as much as gathering an edge for every eight of its results.
    const int64_t row_cost = 1 + product_.columns / 8;
    const auto cost_before = [&](int64_t row) { return plan_.offsets[row] + row * row_cost; };
    const auto first_row = [&](int64_t share) {
      return count_while(plan_.num_rows,
                         [&](int64_t row) { return cost_before(row) < share * kTaskEdges; });
    };
    const int64_t shares = ceil_div(cost_before(plan_.num_rows), kTaskEdges);
    parallel_for(shares, threads_, [&](int64_t first, int64_t last, int thread) {
      const Rows own{blocks_.data() + thread * kBlockRows * stride_, stride_};
      for (int64_t row = first_row(first), end = first_row(last); row < end; row += kBlockRows) {
        const int64_t rows = min(kBlockRows, end - row);
        const Rows block = sum_.out.data != nullptr ? from_row(sum_.out, row) : own;
        gather(row, rows, block);
        project(row, rows, block);
      }
    });
  }

 private:
  void gather(int64_t first, int64_t rows, Rows block) const {
    AggregateProblem part = without_rows(sum_);
    Task tasks[kBlockRows + 1];
    const int64_t* offsets = plan_.offsets + first;
    NodeId next = 0;
    const auto add_task_up_to = [&](int64_t row) {
      const auto end = static_cast<NodeId>(row);
      if (next < end) tasks[part.plan.num_tasks++] = {offsets[next], offsets[end], next, end, -1};
      next = end + 1;
    };
    const int64_t count = plan_.stats.heavy_rows;
    const HeavyRow* heavy = plan_.heavy_rows;
    for (int64_t i = count_while(count, [&](int64_t j) { return heavy[j].row < first; });
         i < count && heavy[i].row < first + rows; ++i) {
      const int64_t row = heavy[i].row - first;
      copy_row(heavy_.data() + i * stride_, Matrix<float>(block)[row], sum_.head_size);
      add_task_up_to(row);
    }
    add_task_up_to(rows);
    part.plan.num_rows = rows;
    part.plan.offsets = offsets;
    part.plan.tasks = tasks;
    if (sum_.row_scale != nullptr)
      part.row_scale = static_cast<const float*>(sum_.row_scale) + first;
    part.out = block;
    aggregate(part, serial_);
  }

  void project(int64_t first, int64_t rows, Rows block) const {
    DenseProblem part = product_;
    part.rows = rows;
    part.left = block;
    part.start = from_row(product_.start, first);
    part.out = from_row(product_.out, first);
    multiply_rows(part, weights_, 0, rows);
  }

  const AggregateProblem& sum_;
  const DenseProblem& product_;
  const PlanView& plan_;
  int64_t stride_;
  int threads_;
  Context serial_;
  Panels weights_;
  Scratch<float> heavy_;
  Scratch<float> blocks_;
};

}  // namespace

void aggregate_linear(const LinearProblem& problem, const Context& context) {
  AggregateProblem sum = problem.sum;
  const int64_t width = sum.head_size;
  const bool is_aligned = is_line_aligned(Matrix<float>(sum.x));
  const bool shares = sum.edge_weight == nullptr && sharing_of(sum.plan, context) != nullptr;
  if (width > 0 && !shares && choose_strategy(sum.plan, width * 4, is_aligned).tile_bytes == 0) {
    return BlockwiseProduct(problem, context).run();
  }
  // Feature tiles and shared folds save far more, and do not complete the rows in order.
  const Scratch<float> own(context, sum.out.data == nullptr ? sum.plan.num_rows * width : 0);
  if (sum.out.data == nullptr) sum.out = {own.data(), width};
  if (width > 0) aggregate(sum, context);
  DenseProblem product = problem.product;
  product.left = sum.out;
  multiply(product, context);
}

}  // namespace rowfold::ROWFOLD_TARGET

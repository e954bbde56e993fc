// The backward pass of min and max, in which each output element sends its gradient to one source.
// Sources first gather from their short rows, a masked vector for each edge. Then the long rows
// scatter theirs, a scalar for each column, so that their work follows nodes and not edges: there a
// thread owns a block of grad_x's columns (and, when there are more threads than blocks, a range of
// its rows) and visits the targets in order, so sums come out the same however the blocks are cut.
#include "core/host/short_rows.h"
#include "core/host/strategy.h"
#include "cpu/reducers.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

// What both halves read.
template <class T>
struct Winnings {
  const PlanView& plan;
  int64_t heads;
  int64_t head_size;
  Matrix<const T> grad;
  Matrix<const uint32_t> winner;
  Matrix<const Acc<T>> weight;

  int64_t width() const { return heads * head_size; }
  Acc<T> weight_of(int64_t e, int64_t head) const { return weight[plan.edge_ids[e]][head]; }
};

// Writes every row of `sums`.
template <class T>
class ShortRowGather : public Operation<Acc<T>> {
 public:
  using A = Acc<T>;

  ShortRowGather(const Winnings<T>& in, const PlanView& by_source, Matrix<A> sums)
      : in_(in),
        by_source_(by_source),
        sums_(sums),
        streams_(choose_strategy(by_source_, in.width() * sizeof(A), true).stream &&
                 is_line_aligned(sums) && in.head_size * sizeof(A) % kLineBytes == 0) {}

  SweepSizes sizes() const {
    return {.edge_bytes = 2 * in_.width() * int64_t{sizeof(A)}, .state = in_.width()};
  }

  void run(const Task& task, const TaskMemory<A>& memory) const {
    const Matrix<A> out = task.chunk < 0 ? sums_ : Matrix(memory.chunk, 0);
    for (int64_t head = 0; head < in_.heads; ++head) {
      for_each_panel<T>(head * in_.head_size, (head + 1) * in_.head_size,
                        [&](auto n, int64_t column, auto span_of) {
                          run_panel<n>(task, out, head, column, span_of);
                        });
    }
  }

  void merge(A* state, const A* later) const { add_row(later, state, in_.width()); }
  void finish(int64_t source, A* state) const { copy_row(state, sums_[source], in_.width()); }

 private:
  template <int N, class SpanOf>
  [[gnu::noinline, gnu::flatten]] void run_panel(const Task task, const Matrix<A> sums,
                                                 int64_t head, int64_t column,
                                                 const SpanOf span_of) const {
    constexpr int64_t kAhead = N >= 8 ? 16 : 32;
    const Winnings<T> in = in_;
    const PlanView plan = by_source_;
    const Matrix<const T> grads = in.grad.from_column(column);
    const Matrix<const uint32_t> winners = in.winner.from_column(column);
    for (int64_t source = task.row_begin, e = task.edge_begin; source < task.row_end; ++source) {
      Sum<A, N> sum;
      for (const int64_t end = min(plan.offsets[source + 1], task.edge_end); e < end; ++e) {
        prefetch_panel<N * kLanes<T>>(grads[plan.neighbors[e + kAhead]]);
        prefetch_panel<N * kLanes<T>>(winners[plan.neighbors[e + kAhead]]);
        const NodeId row = plan.neighbors[e];
        const auto rank = static_cast<int32_t>(plan.edge_ids[e]);
        const A weight = in.weight ? in.weight_of(in.plan.offsets[row] + rank, head) : 1;
        unrolled<N>([&](auto v) {
          const Vec<A> more = fma(load(grads[row], span_of(v)), splat(weight), sum.value[v]);
          sum.value[v] = load_ids<T>(winners[row], span_of(v)) == rank ? more : sum.value[v];
        });
      }
      A* out = sums[source] + column;
      unrolled<N>([&](auto v) {
        if constexpr (std::is_same_v<decltype(span_of(v)), Whole>) {
          if (streams_ && task.chunk < 0) return stream(out, span_of(v), sum.value[v]);
        }
        store(out, span_of(v), sum.value[v]);
      });
    }
  }

  const Winnings<T>& in_;
  const PlanView& by_source_;
  Matrix<A> sums_;
  bool streams_;
};

struct Block {
  int64_t column_begin;
  int64_t column_end;
  int64_t source_begin;
  int64_t source_end;

  bool owns(NodeId source) const { return source >= source_begin && source < source_end; }
};

// Holds each addition back while its cache line is fetched. They are made in the order given.
template <class A>
class DelayedAdditions {
 public:
  DelayedAdditions() {
    for (A*& place : places_) place = &nowhere_;
  }

  ROWFOLD_INLINE void add(A* place, A value) {
    prefetch_lines<1>([=](int) { return place; });
    const uint64_t i = count_++ % kDelay;
    *places_[i] += values_[i];
    places_[i] = place;
    values_[i] = value;
  }

  void flush() {
    for (uint64_t i = 0; i < kDelay; ++i) add(&nowhere_, 0);
  }

 private:
  static constexpr uint64_t kDelay = 64;

  A* places_[kDelay];
  A values_[kDelay] = {};
  A nowhere_ = 0;
  uint64_t count_ = 0;
};

template <class T>
[[gnu::noinline, gnu::flatten]] void scatter_long_rows(const Winnings<T> in, const Block block,
                                                       const Matrix<Acc<T>> sums) {
  constexpr int64_t kAhead = 4;
  const PlanView plan = in.plan;
  const auto long_row_from = [&](int64_t row) {
    while (row < plan.num_rows && plan.offsets[row + 1] - plan.offsets[row] <= kShortDegree) ++row;
    return row;
  };
  int64_t later = long_row_from(0);
  for (int i = 0; i < kAhead; ++i) later = long_row_from(later + 1);
  DelayedAdditions<Acc<T>> additions;
  for (int64_t row = long_row_from(0); row < plan.num_rows; row = long_row_from(row + 1)) {
    // A block is only part of some rows, which the hardware's prefetcher does not foresee.
    if (later < plan.num_rows) {
      prefetch_row(in.grad[later] + block.column_begin, block.column_end - block.column_begin);
      prefetch_row(in.winner[later] + block.column_begin, block.column_end - block.column_begin);
      const int64_t degree = plan.offsets[later + 1] - plan.offsets[later];
      prefetch_row(plan.neighbors + plan.offsets[later], min<int64_t>(degree, kTaskEdges));
      later = long_row_from(later + 1);
    }
    const int64_t first = plan.offsets[row];
    const int64_t degree = plan.offsets[row + 1] - first;
    const NodeId* neighbors = plan.neighbors + first;
    const uint32_t* winner = in.winner[row];
    const T* grad = in.grad[row];
    for (int64_t c = block.column_begin; c < block.column_end; ++c) {
      if (winner[c] >= degree || !block.owns(neighbors[winner[c]])) continue;
      Acc<T> value = load_one(grad + c);
      if (in.weight) value *= in.weight_of(first + winner[c], c / in.head_size);
      additions.add(sums[neighbors[winner[c]]] + c, value);
    }
  }
  additions.flush();
}

template <class T>
class ExtremumBackward {
 public:
  ExtremumBackward(const ExtremumBackwardProblem& problem, const Context& context)
      : problem_(problem),
        plan_(problem.plan),
        width_(problem.heads * problem.head_size),
        threads_(threads_for((plan_.num_rows + plan_.num_cols) * width_ * 16, context.threads)),
        grad_out_(problem.grad_out),
        winner_(problem.winner, width_) {}

  void run(const Context& context) const {
    if (problem_.grad_x.data != nullptr && width_ > 0) grad_of_x(context);
    if (problem_.grad_weight != nullptr) grad_of_weights();
  }

 private:
  using A = Acc<T>;

  void grad_of_x(const Context& context) const {
    // Half types are summed in float, and rounded once.
    constexpr bool kIsHalf = sizeof(T) == 2;
    const Scratch<A> wide(context, kIsHalf ? plan_.num_cols * width_ : 0);
    const Matrix<A> sums(kIsHalf ? Rows{wide.data(), width_} : problem_.grad_x);
    const Matrix weight(static_cast<const A*>(problem_.edge_weight), problem_.heads);
    const Winnings<T> in{plan_, problem_.heads, problem_.head_size, grad_out_, winner_, weight};
    const PlanView& by_source = transposed_short_rows(plan_, context);
    sweep(by_source, ShortRowGather<T>(in, by_source, sums), context);
    if (plan_.stats.max_degree > kShortDegree) scatter(in, sums);
    parallel_for(kIsHalf ? plan_.num_cols : 0, threads_, [&](int64_t first, int64_t last, int) {
      for (int64_t source = first; source < last; ++source) {
        copy_row(sums[source], Matrix<T>(problem_.grad_x)[source], width_);
      }
    });
  }

  void scatter(const Winnings<T>& in, Matrix<A> sums) const {
    constexpr int64_t kLineColumns = kLineBytes / sizeof(A);
    const int64_t lines = ceil_div(width_, kLineColumns);
    const int64_t column_blocks = min<int64_t>(lines, threads_);
    const int64_t ranges = threads_ / column_blocks;
    parallel_for(column_blocks * ranges, threads_, [&](int64_t first, int64_t last, int) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t c = i % column_blocks;
        const int64_t r = i / column_blocks;
        const Block block{lines * c / column_blocks * kLineColumns,
                          min(lines * (c + 1) / column_blocks * kLineColumns, width_),
                          plan_.num_cols * r / ranges, plan_.num_cols * (r + 1) / ranges};
        scatter_long_rows(in, block, sums);
      }
    });
  }

  // A row owns the weights of its edges.
  void grad_of_weights() const {
    const Matrix<A> grad_weight(static_cast<A*>(problem_.grad_weight), problem_.heads);
    const Matrix<const T> x(problem_.x);
    const int threads = threads_for(plan_.num_edges * problem_.heads * sizeof(A), threads_);
    parallel_for(plan_.num_edges, threads, [&](int64_t first, int64_t last, int) {
      zero_row(grad_weight[first], (last - first) * problem_.heads);
    });
    parallel_for(plan_.num_rows, threads_, [&](int64_t first, int64_t last, int) {
      for (int64_t row = first; row < last; ++row) {
        for (int64_t head = 0, c = 0; head < problem_.heads; ++head) {
          for (; c < (head + 1) * problem_.head_size; ++c) {
            const int64_t e = plan_.offsets[row] + winner_[row][c];
            if (e >= plan_.offsets[row + 1]) continue;
            grad_weight[plan_.edge_ids[e]][head] +=
                load_one(grad_out_[row] + c) * load_one(x[plan_.neighbors[e]] + c);
          }
        }
      }
    });
  }

  const ExtremumBackwardProblem& problem_;
  const PlanView& plan_;
  int64_t width_;
  int threads_;
  Matrix<const T> grad_out_;
  Matrix<const uint32_t> winner_;
};

}  // namespace

void extremum_backward(const ExtremumBackwardProblem& problem, const Context& context) {
  visit_float(problem.dtype,
              [&]<class T>(T) { ExtremumBackward<T>(problem, context).run(context); });
}

}  // namespace rowfold::ROWFOLD_TARGET

// Aggregation is a sweep for each feature tile, whose tasks run panel by panel. Every column is
// reduced in edge order whatever the tiles and panels are.
#include "core/host/strategy.h"
#include "cpu/aggregate/panel.h"
#include "cpu/aggregate/shared_folds.h"
#include "cpu/aggregate/tiles.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class T>
using PanelFunction = void (*)(const Panel<T>&, const Task&);

// The panel kernels of one reduction, by their number of vectors.
template <class T>
struct PanelSet {
  PanelFunction<T> up_to_four[5];
  PanelFunction<T> eight;  // Null where its state would not fit in registers.

  template <Reducer kReducer, Factor kFactor>
  static PanelSet of() {
    PanelSet set{};
    unrolled<5>([&](auto n) { set.up_to_four[n] = PanelKernel<T, n, kReducer, kFactor>::run; });
    if constexpr (kReducer == Reducer::kSum || kVectorRegisters >= 32) {
      set.eight = PanelKernel<T, 8, kReducer, kFactor>::run;
    }
    return set;
  }

  template <Reducer kReducer>
  static PanelSet of(const AggregateProblem& problem) {
    if (problem.edge_weight != nullptr) return of<kReducer, Factor::kOfEdge>();
    if constexpr (kReducer == Reducer::kSum) {
      if (problem.col_scale != nullptr) return of<kReducer, Factor::kOfNeighbor>();
    }
    return of<kReducer, (kQuantized<T> ? Factor::kOfNeighbor : Factor::kOne)>();
  }

  static PanelSet of(const AggregateProblem& problem) {
    return visit_reducer(problem.reducer, [&](auto reducer) { return of<reducer()>(problem); });
  }
};

// Reduces columns [begin, end), which are the columns of `tile` from 0. A chunk's state is its
// results, followed by their winners.
template <class T>
class Aggregation : public Operation<Acc<T>> {
 public:
  using A = Acc<T>;

  Aggregation(const AggregateProblem& problem, Matrix<const T> tile, int64_t begin, int64_t end,
              bool prefetches)
      : problem_(problem),
        plan_(problem.plan),
        width_(problem.heads * problem.head_size),
        tile_(tile),
        begin_(begin),
        columns_(end - begin),
        out_(problem.out),
        winner_(problem.winner, problem.winner != nullptr ? width_ : 0),
        prefetches_(prefetches),
        streams_(choose_strategy(plan_, width_ * sizeof(Result<T>), true).stream &&
                 is_line_aligned(out_) && is_line_aligned(winner_) &&
                 problem.head_size * sizeof(Result<T>) % kLineBytes == 0),
        panels_(PanelSet<T>::of(problem)) {}

  SweepSizes sizes() const {
    return {.edge_bytes = width_ * int64_t{sizeof(T)}, .state = (sums() ? 1 : 2) * columns_};
  }

  void run(const Task& task, const TaskMemory<A>& memory) const {
    for (int64_t first = 0; first < columns_;) {
      const int64_t head = (begin_ + first) / problem_.head_size;
      const int64_t last = min((head + 1) * problem_.head_size - begin_, columns_);
      run_panels(task, memory.chunk, first, last - first, head);
      first = last;
    }
  }

  void merge(A* state, const A* later) const {
    if (sums()) return add_row(later, state, columns_);
    problem_.reducer == Reducer::kMax ? merge_extremum<true>(state, later)
                                      : merge_extremum<false>(state, later);
  }

  void finish(int64_t row, A* state) const {
    const auto degree = static_cast<A>(plan_.offsets[row + 1] - plan_.offsets[row]);
    const auto* row_scale = static_cast<const A*>(problem_.row_scale);
    for_each_span<T>(columns_, [&](auto span) {
      Vec<A> value = load(state, span);
      if (sums() && problem_.mean) value /= degree;
      if (sums() && row_scale != nullptr) value *= row_scale[row];
      store(out_[row] + begin_, span, value);
      if (sums() || !winner_) return;
      store_ids<T>(winner_[row] + begin_, span, load_ids<T>(winners_of(state), span));
    });
  }

 private:
  bool sums() const { return problem_.reducer == Reducer::kSum; }
  uint32_t* winners_of(A* state) const { return reinterpret_cast<uint32_t*>(state + columns_); }
  const uint32_t* winners_of(const A* state) const {
    return reinterpret_cast<const uint32_t*>(state + columns_);
  }

  void run_panels(const Task& task, A* chunk, int64_t first, int64_t columns, int64_t head) const {
    constexpr int64_t kStep = kLanes<T>;
    for (int64_t done = 0; done < columns;) {
      // A last sliver steps back to be a whole vector; what it redoes comes out the same.
      const int64_t start = max<int64_t>(0, min(done, columns - kStep));
      const int64_t left = ceil_div(columns - start, kStep);
      const int64_t vectors = left >= 8 && panels_.eight ? 8 : min<int64_t>(left, 4);
      done = min(start + vectors * kStep, columns);
      const int64_t column = begin_ + first + start;
      const Panel<T> panel{
          .plan = &plan_,
          .columns = static_cast<int>(done - start),
          .x = tile_.from_column(first + start),
          .weight =
              Matrix(static_cast<const A*>(problem_.edge_weight), problem_.heads).from_column(head),
          .col_scale = static_cast<const A*>(problem_.col_scale),
          .row_scale = static_cast<const A*>(problem_.row_scale),
          .mean = problem_.mean,
          .prefetch = prefetches_,
          .stream = streams_,
          .out = out_.from_column(column),
          .wide_out = Matrix<A>(problem_.wide_out ? problem_.out : Rows{}).from_column(column),
          .winner = winner_.from_column(column),
          .chunk_out = chunk != nullptr ? chunk + first + start : nullptr,
          .chunk_winner =
              chunk != nullptr && !sums() ? winners_of(chunk) + first + start : nullptr};
      (vectors == 8 ? panels_.eight : panels_.up_to_four[columns < kStep ? 0 : vectors])(panel,
                                                                                         task);
    }
  }

  template <bool kLargest>
  void merge_extremum(A* state, const A* later) const {
    for_each_span<T>(columns_, [&](auto span) {
      Extremum<A, 1, kLargest> best(load_ids<T>(winners_of(state), span));
      best.value[0] = load(state, span);
      best.add_exactly([&](int) { return load(later, span); },
                       load_ids<T>(winners_of(later), span));
      store(state, span, best.value[0]);
      store_ids<T>(winners_of(state), span, best.winner[0]);
    });
  }

  const AggregateProblem& problem_;
  const PlanView& plan_;
  int64_t width_;
  Matrix<const T> tile_;
  int64_t begin_;
  int64_t columns_;
  Matrix<Result<T>> out_;
  Matrix<uint32_t> winner_;
  bool prefetches_;
  bool streams_;
  PanelSet<T> panels_;
};

template <class T>
void sweep_tiles(const AggregateProblem& problem, const Context& context) {
  const PlanView& plan = problem.plan;
  const int64_t width = problem.heads * problem.head_size;
  const Matrix<const T> x(problem.x);
  const GatherStrategy strategy = choose_strategy(plan, width * sizeof(T), is_line_aligned(x));
  const Tiles<T> tiles(x, plan.num_cols, width, strategy.tile_bytes, context);
  const int threads = sweep_threads(plan, width * sizeof(T), context);
  tiles.for_each(threads, [&](Matrix<const T> tile, int64_t begin, int64_t end) {
    sweep(plan, Aggregation<T>(problem, tile, begin, end, strategy.prefetch), context);
  });
}

}  // namespace

void aggregate(const AggregateProblem& problem, const Context& context) {
  if (aggregate_shared(problem, context)) return;
  visit_float(problem.dtype, [&]<class T>(T) { sweep_tiles<T>(problem, context); });
}

// A row's scale is one more factor of its messages.
void aggregate_quantized(const QuantizedProblem& problem, const Context& context) {
  const auto* col_scale = static_cast<const float*>(problem.col_scale);
  const int64_t scaled = col_scale != nullptr ? problem.plan.num_cols : 0;
  const Scratch<float> products(context, scaled);
  for_each_span<float>(scaled, [&](auto span) {
    store(products.data(), span, load(problem.x_scale, span) * load(col_scale, span));
  });
  AggregateProblem folded = static_cast<const AggregateProblem&>(problem);
  folded.col_scale = scaled > 0 ? products.data() : problem.x_scale;
  if (!aggregate_shared(folded, context)) sweep_tiles<int8_t>(folded, context);
}

}  // namespace rowfold::ROWFOLD_TARGET

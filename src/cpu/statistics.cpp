// A task owns its rows of every output, or its chunk's states. It goes over a row's edges once for
// each vector of columns, with all the running statistics in registers. Only the first time reads
// from memory: it prefetches whole rows, which the others find in the cache.
#include "core/formulas/moments.h"
#include "cpu/reducers.h"
#include "cpu/sweep.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

// 1 / (i + 1), for the edges of one task.
template <class A>
struct Shares {
  A at[kTaskEdges] = {};

  consteval Shares() {
    for (int i = 0; i < kTaskEdges; ++i) at[i] = 1 / static_cast<A>(i + 1);
  }
};
template <class A>
constexpr Shares<A> kShares;

template <class A>
struct Running {
  Vec<A> sum = {};
  Moments<Vec<A>> moments;
  Extremum<A, 1, false> smallest;
  Extremum<A, 1, true> largest;
  int64_t count = 0;

  explicit Running(Mask<A> first_rank) : smallest(first_rank), largest(first_rank) {}

  void merge(const Running& later) {
    sum += later.sum;
    moments.merge(static_cast<A>(count), later.moments, static_cast<A>(later.count));
    smallest.add_exactly([&](int) { return later.smallest.value[0]; }, later.smallest.winner[0]);
    largest.add_exactly([&](int) { return later.largest.value[0]; }, later.largest.winner[0]);
    count += later.count;
  }
};

// A chunk's state is a Running for each vector of columns.
template <class T>
class Statistics : public Operation<Acc<T>> {
 public:
  using A = Acc<T>;

  explicit Statistics(const StatisticsProblem& problem)
      : p_(problem),
        plan_(problem.plan),
        x_(problem.x),
        weight_(static_cast<const A*>(problem.edge_weight), problem.heads),
        vectors_(problem.heads * ceil_div(problem.head_size, kLanes<T>)) {}

  SweepSizes sizes() const {
    return {.edge_bytes = 4 * vectors_ * kVectorBytes,
            .state = vectors_ * int64_t{sizeof(State) / sizeof(A)}};
  }

  [[gnu::noinline, gnu::flatten]] void run(const Task& task, const TaskMemory<A>& memory) const {
    for_each_row(plan_, task, [&](int64_t row, int64_t begin, int64_t end) {
      const int64_t first = plan_.offsets[row];
      for_each_vector([&](int64_t vector, int64_t head, auto span) {
        const Vec<A> shift = begin < end ? message(first, head, span) : Vec<A>{};
        const State state = reduce(begin, end, begin - first, shift, head, span);
        if (task.chunk < 0) return write_results(row, state, shift, span);
        reinterpret_cast<State*>(memory.chunk)[vector] = state;
      });
    });
  }

  void merge(A* state, const A* later) const {
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      reinterpret_cast<State*>(state)[vector].merge(reinterpret_cast<const State*>(later)[vector]);
    }
  }

  void finish(int64_t row, A* state) const {
    for_each_vector([&](int64_t vector, int64_t head, auto span) {
      const Vec<A> shift = message(plan_.offsets[row], head, span);
      write_results(row, reinterpret_cast<State*>(state)[vector], shift, span);
    });
  }

 private:
  using State = Running<A>;
  static constexpr int64_t kAhead = 8;

  // Calls f(vector, head, span) for each vector of a row.
  template <class F>
  void for_each_vector(const F& f) const {
    for (int64_t head = 0, vector = 0; head < p_.heads; ++head) {
      for_each_span<T>(p_.head_size, [&](auto span) {
        span.offset += head * p_.head_size;
        f(vector++, head, span);
      });
    }
  }

  template <class Span>
  Vec<A> message(int64_t e, int64_t head, Span span) const {
    const Vec<A> row = load(x_[plan_.neighbors[e]], span);
    return weight_ ? row * weight_[plan_.edge_ids[e]][head] : row;
  }

  template <class Span>
  State reduce(int64_t begin, int64_t end, int64_t rank, Vec<A> shift, int64_t head,
               Span span) const {
    const Mask<A> first_rank = Mask<A>{} + static_cast<int32_t>(rank);
    State state(first_rank);
    state.count = end - begin;
    Mask<A> ranks = first_rank;
    for (int64_t e = begin; e < end; ++e, ranks += 1) {
      if (span.offset == 0) prefetch_row(x_[plan_.neighbors[e + kAhead]], p_.heads * p_.head_size);
      const Vec<A> m = message(e, head, span);
      state.sum += m;
      if (p_.needs_moments) state.moments.add(m - shift, kShares<A>.at[e - begin]);
      if (!p_.needs_extremes) continue;
      state.smallest.add([&](int) { return m; }, ranks);
      state.largest.add([&](int) { return m; }, ranks);
    }
    if (p_.needs_extremes && any(state.sum != state.sum)) [[unlikely]] {
      // Whatever the numbers have done to them, the first NaN still displaces the winners.
      ranks = first_rank;
      for (int64_t e = begin; e < end; ++e, ranks += 1) {
        state.smallest.add_exactly([&](int) { return message(e, head, span); }, ranks);
        state.largest.add_exactly([&](int) { return message(e, head, span); }, ranks);
      }
    }
    state.smallest.total = state.largest.total = Vec<A>{};  // So that they are never computed.
    return state;
  }

  template <class Span>
  void write_results(int64_t row, const State& state, Vec<A> shift, Span span) const {
    const auto write = [&]<class U>(U, Rows rows, Vec<A> values) {
      if (rows.data != nullptr) store(Matrix<U>(rows)[row], span, values);
    };
    const bool is_empty = state.count == 0;
    const auto write_extremum = [&](Rows values, Rows winners, const auto& best) {
      write(T{}, values, is_empty ? Vec<A>{} : best.value[0]);
      if (winners.data == nullptr) return;
      store_ids<T>(Matrix<uint32_t>(winners)[row], span, is_empty ? Mask<A>{} - 1 : best.winner[0]);
    };
    const A count = is_empty ? 1 : static_cast<A>(state.count);
    write(T{}, p_.sum, state.sum);
    write(T{}, p_.average, state.sum / count);
    write_extremum(p_.smallest, p_.min_winner, state.smallest);
    write_extremum(p_.largest, p_.max_winner, state.largest);
    if (!p_.needs_moments) return;
    const Vec<A> variance = state.moments.squares / count;
    const Vec<A> deviation = variance <= static_cast<A>(kLeastVariance) ? Vec<A>{} : root(variance);
    write(T{}, p_.variance, variance);
    write(T{}, p_.deviation, deviation);
    write(A{}, p_.wide_average, shift + state.moments.mean);
    write(A{}, p_.wide_deviation, deviation);
  }

  const StatisticsProblem& p_;
  const PlanView& plan_;
  Matrix<const T> x_;
  Matrix<const A> weight_;
  int64_t vectors_;
};

}  // namespace

void statistics(const StatisticsProblem& problem, const Context& context) {
  visit_float(problem.dtype,
              [&]<class T>(T) { sweep(problem.plan, Statistics<T>(problem), context); });
}

}  // namespace rowfold::ROWFOLD_TARGET

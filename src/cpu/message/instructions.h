// Each instruction of a message program, on a tile of edges. core/message.h says what they compute.
#pragma once

#include "cpu/dense_strip.h"
#include "cpu/simd/functions.h"

namespace rowfold::ROWFOLD_TARGET::tiles {

/// An operand for one tile. Edge t's row is number ids[t], so a gather needs no instruction.
template <class A>
struct View {
  A* data = nullptr;
  const uint32_t* ids = nullptr;
  int64_t stride = 0;
  int64_t strides[3] = {};

  ROWFOLD_INLINE A* row(int64_t t) const { return data + ids[t] * stride; }
  ROWFOLD_INLINE A* at(int64_t t, int64_t i, int64_t j) const {
    return row(t) + i * strides[0] + j * strides[1];
  }
};

template <class A>
struct Step {
  int64_t count;  ///< Of edges.
  int64_t shape[3];
  View<A> out;
  View<A> args[3];
  const EdgeId* edge_ids;

  template <class F>
  ROWFOLD_INLINE void for_each_run(const F& f) const {
    for (int64_t t = 0; t < count; ++t) {
      for (int64_t i = 0; i < shape[0]; ++i) {
        for (int64_t j = 0; j < shape[1]; ++j) f(t, i, j);
      }
    }
  }
};

/// Where some runs of an instruction begin: a run has all k for one edge, one i and one j. Listing
/// them first leaves the loops that read them few numbers to hold, and one short body to compile.
template <class A>
struct Runs {
  static constexpr int kMost = 128;
  static_assert(kMost >= message::kMaxTile);

  int count = 0;
  int64_t size;
  int64_t steps[3];
  A* out[kMost];
  const A* args[3][kMost];
};

template <class A>
[[gnu::noinline]] void in_runs(const Step<A>& s, void (*work)(const Runs<A>&)) {
  Runs<A> runs;
  runs.size = s.shape[2];
  int arity = 0;
  for (; arity < 3 && s.args[arity].ids; ++arity) runs.steps[arity] = s.args[arity].strides[2];
  const int64_t each = s.shape[0] * s.shape[1];
  // As many edges at once as fit; or else one edge, and as many of its runs as fit.
  const int64_t edges = max<int64_t>(Runs<A>::kMost / each, 1);
  for (int64_t t = 0; t < s.count; t += edges) {
    for (int64_t first = 0; first < each; first += Runs<A>::kMost) {
      const int64_t some = min<int64_t>(each - first, Runs<A>::kMost);
      const int64_t count = min(edges, s.count - t);
      const auto list = [&](const View<A> x, auto* pointers) ROWFOLD_LAMBDA {
        int64_t i = first == 0 ? 0 : first / s.shape[1];
        int64_t j = first - i * s.shape[1];
        for (int64_t run = 0; run < some; ++run) {
          A* const start = x.data + i * x.strides[0] + j * x.strides[1];
          for (int64_t e = 0; e < count; ++e) {
            pointers[e * some + run] = start + x.ids[t + e] * x.stride;
          }
          if (++j == s.shape[1]) j = 0, ++i;
        }
      };
      list(s.out, runs.out);
      for (int n = 0; n < arity; ++n) list(s.args[n], runs.args[n]);
      runs.count = static_cast<int>(count * some);
      work(runs);
    }
  }
}

inline constexpr int kGroup = 4;  ///< How many vectors a loop reads before it writes any.

/// Reads a run of numbers, or one number over and over, with no branch and no template for each.
template <class A>
class Reader {
 public:
  /// `spare` has to outlive the reader.
  ROWFOLD_INLINE Reader(const A* first, int64_t step, Vec<A> (&spare)[kGroup])
      : next_(first), step_(step * kLanes<A>) {
    if (step != 0) return;
    unrolled<kGroup>([&](auto v) ROWFOLD_LAMBDA { spare[v] = splat(*first); });
    next_ = reinterpret_cast<const A*>(spare);
  }
  Reader() = default;

  ROWFOLD_INLINE Vec<A> operator[](int64_t v) const { return load(next_, Whole{v * kLanes<A>}); }
  ROWFOLD_INLINE Vec<A> part(int64_t v, int count) const {
    return load(next_, Part{v * kLanes<A>, count});
  }
  ROWFOLD_INLINE A number(int64_t k) const { return next_[k]; }
  ROWFOLD_INLINE void skip(int vectors) { next_ += vectors * step_; }

 private:
  const A* next_;
  int64_t step_;
};

/// A register is filled in order and has room after it, so a run's last store is a whole vector.
template <int kArity, class A, class F>
[[gnu::noinline]] void map(const Runs<A>& runs) {
  const int64_t size = runs.size;
  for (int r = 0; r < runs.count; ++r) {
    Vec<A> spare[kArity][kGroup];
    Reader<A> read[kArity];
    unrolled<kArity>([&](auto n)
                         ROWFOLD_LAMBDA { read[n] = {runs.args[n][r], runs.steps[n], spare[n]}; });
    A* out = runs.out[r];
    int64_t left = size;
    const auto apply = [&](const auto& get) ROWFOLD_LAMBDA {
      return F{}(get(read[0]), get(read[kArity / 2]), get(read[kArity - 1]));
    };
    for (; left >= kGroup * kLanes<A>; left -= kGroup * kLanes<A>, out += kGroup * kLanes<A>) {
      Vec<A> results[kGroup];
      unrolled<kGroup>([&](auto v) ROWFOLD_LAMBDA {
        results[v] = apply([&](const Reader<A>& x) ROWFOLD_LAMBDA { return x[v]; });
      });
      unrolled<kGroup>([&](auto v)
                           ROWFOLD_LAMBDA { store(out, Whole{v * kLanes<A>}, results[v]); });
      unrolled<kArity>([&](auto n) ROWFOLD_LAMBDA { read[n].skip(kGroup); });
    }
    for (int v = 0; left > 0; ++v, left -= kLanes<A>, out += kLanes<A>) {
      store(out, Whole{}, apply([&](const Reader<A>& x) ROWFOLD_LAMBDA {
              return left >= kLanes<A> ? x[v] : x.part(v, static_cast<int>(left));
            }));
    }
  }
}

template <class A>
void map(message::Function function, const Step<A>& s) {
  using V = Vec<A>;
  switch (function) {
#define ROWFOLD_CASE(name, arity, formula)                                              \
  case message::Function::name: {                                                       \
    const auto f = [](V a, [[maybe_unused]] V b, [[maybe_unused]] V c) ROWFOLD_LAMBDA { \
      [[maybe_unused]] const V zero{};                                                  \
      [[maybe_unused]] const V one = splat(A{1});                                       \
      return (formula);                                                                 \
    };                                                                                  \
    return in_runs(s, map<arity, A, decltype(f)>);                                      \
  }
    ROWFOLD_FUNCTIONS(ROWFOLD_CASE)  // NOLINT(misc-redundant-expression)
#undef ROWFOLD_CASE
  }
}

template <class A>
[[gnu::noinline]] void copy(const Step<A> s) {
  const int64_t from_step = s.args[0].strides[2];
  const int64_t to_step = s.out.strides[2];
  const bool is_dense = from_step == 1 && to_step == 1 && s.shape[2] >= kLanes<A>;
  s.for_each_run([&](int64_t t, int64_t i, int64_t j) ROWFOLD_LAMBDA {
    const A* from = s.args[0].at(t, i, j);
    A* to = s.out.at(t, i, j);
    if (is_dense) return copy_row(from, to, s.shape[2]);
    for (int64_t k = 0; k < s.shape[2]; ++k) to[k * to_step] = from[k * from_step];
  });
}

/// A sum along the last axis.
template <class A>
[[gnu::noinline]] void dots(const Runs<A>& runs) {
  for (int r = 0; r < runs.count; ++r) {
    Vec<A> spare[2][kGroup];
    Reader<A> a(runs.args[0][r], runs.steps[0], spare[0]);
    Reader<A> b(runs.args[1][r], runs.steps[1], spare[1]);
    Vec<A> sums[2] = {};
    int64_t left = runs.size;
    for (; left >= kGroup * kLanes<A>; left -= kGroup * kLanes<A>, a.skip(kGroup), b.skip(kGroup)) {
      unrolled<kGroup>([&](auto v) ROWFOLD_LAMBDA { sums[v % 2] = fma(a[v], b[v], sums[v % 2]); });
    }
    int v = 0;
    for (; left >= kLanes<A>; ++v, left -= kLanes<A>) sums[0] = fma(a[v], b[v], sums[0]);
    if (left > 0) sums[1] = fma(a.part(v, left), b.part(v, left), sums[1]);
    *runs.out[r] = sum_lanes(sums[0] + sums[1]);
  }
}

template <class A>
void dot(Step<A> s) {
  s.shape[2] = s.shape[1];
  s.shape[1] = 1;
  for (View<A>& x : s.args) x.strides[2] = x.strides[1];
  in_runs(s, dots<A>);
}

/// A sum along the middle axis.
template <class A>
[[gnu::noinline]] void sum_rows(const Step<A> s) {
  A* out = s.out.data;
  for (int64_t t = 0; t < s.count; ++t) {
    for (int64_t i = 0; i < s.shape[0]; ++i, out += s.shape[2]) {
      for_each_span_group<A>(s.shape[2], [&](auto n, auto span_of) ROWFOLD_LAMBDA {
        const A* a = s.args[0].at(t, i, 0);
        const A* b = s.args[1].at(t, i, 0);
        Vec<A> sums[2] = {};
        for (int64_t j = 0; j < s.shape[1]; ++j) {
          unrolled<n>([&](auto v) ROWFOLD_LAMBDA {
            sums[v] = fma(s.args[0].strides[2] ? load(a, span_of(v)) : splat(*a),
                          s.args[1].strides[2] ? load(b, span_of(v)) : splat(*b), sums[v]);
          });
          a += s.args[0].strides[1];
          b += s.args[1].strides[1];
        }
        unrolled<n>([&](auto v) ROWFOLD_LAMBDA { store(out, Whole{span_of(v).offset}, sums[v]); });
      });
    }
  }
}

template <class A>
[[gnu::noinline]] void largest(const Step<A> s) {
  s.for_each_run([&](int64_t t, int64_t i, int64_t j) ROWFOLD_LAMBDA {
    const A* a = s.args[0].at(t, i, j);
    A* out = s.out.at(t, i, 0);
    for (int64_t k = 0; k < s.shape[2]; ++k, a += s.args[0].strides[2]) {
      out[k] = j == 0 || *a > out[k] || __builtin_isnan(*a) ? *a : out[k];
    }
  });
}

/// The rows of a register, or of a uniform array, whose edges have `groups` of them each.
template <class A>
Matrix<const A> as_matrix(const View<A>& x, int64_t groups) {
  return {x.data, groups == 1 ? x.stride : x.strides[0]};
}

template <class A>
void product(const Step<A>& s) {
  const auto [groups, depth, columns] = s.shape;
  const Matrix<const A> left = as_matrix(s.args[0], groups);
  const Matrix<const A> start = as_matrix(s.args[2], groups);
  for (int64_t row = 0; row < s.count * groups; row += kTileRows) {
    run_strip<A>({.rows = min<int64_t>(kTileRows, s.count * groups - row),
                  .depth = depth,
                  .columns = columns,
                  .left = {left[row], left.stride},
                  .left_step = 1,
                  .right = {s.args[1].data, s.args[1].strides[1]},
                  .start = {start[row], start.stride},
                  .out = {s.out.data + row * columns, columns}});
  }
}

template <class A>
void outer(const Step<A>& s) {
  const auto [groups, rows, columns] = s.shape;
  const Matrix<const A> left = as_matrix(s.args[0], groups);
  for (int64_t row = 0; row < rows; row += kTileRows) {
    A* const sums = s.out.data + row * columns;
    run_strip<A>({.rows = min<int64_t>(kTileRows, rows - row),
                  .depth = s.count * groups,
                  .columns = columns,
                  .left = {left.data + row, 1},
                  .left_step = left.stride,
                  .right = as_matrix(s.args[1], groups),
                  .start = {sums, columns},
                  .out = {sums, columns}});
  }
}

/// A product or an outer product from the numbers of a that are not 0, if those are few. After a
/// maximum, only the winners have a gradient.
template <class A>
[[gnu::noinline]] bool by_nonzeros(const Step<A>& s, bool is_outer) {
  constexpr int kMost = 4096;
  constexpr int kCost = 5;  // Of a term here, against one in a dense product.
  const auto [groups, depth, columns] = s.shape;
  const int64_t rows = s.count * groups;
  const Matrix<const A> left = as_matrix(s.args[0], groups);
  const int64_t most = min<int64_t>(kMost, rows * depth / kCost);
  struct {
    int32_t row, column;
  } places[kMost + 64];
  int count = 0;
  for (int32_t row = 0; row < rows; ++row) {
    for (int32_t first = 0; first < depth; first += 64) {
      uint64_t bits = 0;
      for_each_span<A>(first, min<int64_t>(first + 64, depth), [&](auto span) ROWFOLD_LAMBDA {
        bits |= uint64_t{lane_bits(load(left[row], span) != 0)} << (span.offset - first);
      });
      for (; bits != 0; bits &= bits - 1) places[count++] = {row, first + __builtin_ctzll(bits)};
      if (count > most) return false;
    }
  }
  const Matrix<A> out(s.out.data, columns);
  const Matrix<const A> right =
      is_outer ? as_matrix(s.args[1], groups) : Matrix<const A>(s.args[1].data, columns);
  if (!is_outer) zero_row(out.data, rows * columns);
  for (int i = 0; i < count; ++i) {
    const auto [row, column] = places[i];
    const Vec<A> factor = splat(left[row][column]);
    const A* from = right[is_outer ? row : column];
    A* to = out[is_outer ? column : row];
    for_each_span_group<A>(columns, [&](auto n, auto span_of) ROWFOLD_LAMBDA {
      Vec<A> sums[2];
      unrolled<n>([&](auto v) ROWFOLD_LAMBDA {
        sums[v] = fma(factor, load(from, span_of(v)), load(to, span_of(v)));
      });
      unrolled<n>([&](auto v) ROWFOLD_LAMBDA { store(to, span_of(v), sums[v]); });
    });
  }
  return true;
}

template <class A>
[[gnu::noinline]] void random(const Step<A> s, uint64_t seed) {
  using Bits = Vector<uint32_t, kLanes<A>>;
  using Draws = Vector<int32_t, kLanes<A>>;
  const Bits lanes = __builtin_convertvector(lane_ids<A>(), Bits);
  for (int64_t t = 0; t < s.count; ++t) {
    const DrawStream stream(seed, s.edge_ids[t]);
    for (int64_t k = 0; k < s.shape[2]; k += kLanes<A>) {
      const auto draws = bit_cast<Draws>(stream.draw(lanes + static_cast<uint32_t>(k)));
      store(s.out.row(t), Whole{k}, __builtin_convertvector(draws, Vec<A>) * (A{1} / kDrawRange));
    }
  }
}

/// Winners are integers, which travel in the lanes of A.
template <class A>
ROWFOLD_INLINE Mask<A> as_winner(EdgeId edge) {
  return Mask<A>{} + static_cast<Lane<Mask<A>>>(edge);
}

template <class A>
[[gnu::noinline]] void won(const Step<A> s) {
  for (int64_t t = 0; t < s.count; ++t) {
    const Mask<A> edge = as_winner<A>(s.edge_ids[t]);
    const A* winners = s.args[0].row(t);
    const A* values = s.args[1].row(t);
    A* out = s.out.row(t);
    for_each_span<A>(s.shape[2], [&](auto span) ROWFOLD_LAMBDA {
      const auto has_won = load_bits<Mask<A>>(winners, span) == edge;
      store(out, Whole{span.offset}, has_won ? load(values, span) : Vec<A>{});
    });
  }
}

/// Takes `values`, whose winners are `edges`, into a target's running extremum.
template <class A, class Span>
ROWFOLD_INLINE void compete(A* best, A* winners, Span span, Vec<A> values, Mask<A> edges, A sign) {
  const Vec<A> old = load(best, span);
  const auto old_edges = load_bits<Mask<A>>(winners, span);
  // NOLINTNEXTLINE(misc-redundant-expression)
  const auto wins = (old_edges == -1) | (~(values * sign <= old * sign) & (old == old));
  store(best, span, wins ? values : old);
  store_bits(winners, span, wins ? edges : old_edges);
}

template <class A>
[[gnu::noinline]] void extremum(const Step<A> s, A sign) {
  for (int64_t t = 0; t < s.count; ++t) {
    const Mask<A> edge = as_winner<A>(s.edge_ids[t]);
    const A* values = s.args[0].row(t);
    A* best = s.out.row(t);
    A* winners = s.args[1].row(t);
    for_each_span<A>(s.shape[2], [&](auto span) ROWFOLD_LAMBDA {
      compete(best, winners, span, load(values, span), edge, sign);
    });
  }
}

/// The product is rounded before it is added, so a sum by way of a slab has the same bits.
template <bool kAdds, class A>
[[gnu::noinline]] void put_products(const Runs<A>& runs) {
  for (int r = 0; r < runs.count; ++r) {
    Vec<A> spare[2][kGroup];
    Reader<A> a(runs.args[0][r], runs.steps[0], spare[0]);
    Reader<A> b(runs.args[1][r], runs.steps[1], spare[1]);
    A* out = runs.out[r];
    int64_t left = runs.size;
    const auto put = [&]<int N>(std::integral_constant<int, N>) ROWFOLD_LAMBDA {
      for (; left >= N * kLanes<A>; left -= N * kLanes<A>, out += N * kLanes<A>) {
        Vec<A> terms[N];
        unrolled<N>([&](auto v) ROWFOLD_LAMBDA {
          terms[v] = kAdds ? a[v] * b[v] + load(out, Whole{v * kLanes<A>}) : a[v] * b[v];
        });
        unrolled<N>([&](auto v) ROWFOLD_LAMBDA { store(out, Whole{v * kLanes<A>}, terms[v]); });
        a.skip(N);
        b.skip(N);
      }
    };
    put(std::integral_constant<int, kGroup>{});
    put(std::integral_constant<int, 1>{});
    // The next edge would have to wait for a masked store to the same row.
    for (int64_t k = 0; k < left; ++k) {
      out[k] = kAdds ? a.number(k) * b.number(k) + out[k] : a.number(k) * b.number(k);
    }
  }
}

/// Adds to doubles in whole vectors, which lie among the totals of another type.
ROWFOLD_INLINE void add_doubles(void* sums, int64_t column, Vec<double> terms) {
  store_bits(sums, Whole{column}, load_bits<Vec<double>>(sums, Whole{column}) + terms);
}

template <bool kSquares, class A>
[[gnu::noinline]] void total(const Step<A> s) {
  constexpr int64_t kStep = kLanes<double>;
  const auto add = [&]<int N>(std::integral_constant<int, N>, auto span_of) ROWFOLD_LAMBDA {
    Vec<double> sums[N] = {};
    for (int64_t t = 0; t < s.count; ++t) {
      const A* row = s.args[0].row(t);
      unrolled<N>([&](auto v) ROWFOLD_LAMBDA {
        const Vec<double> x = as_doubles(load_bits<Vector<A, kStep>>(row, span_of(v)));
        sums[v] += kSquares ? x * x : x;
      });
    }
    unrolled<N>([&](auto v)
                    ROWFOLD_LAMBDA { add_doubles(s.out.data, span_of(v).offset, sums[v]); });
  };
  int64_t k = 0;
  for (; k + 8 * kStep <= s.shape[2]; k += 8 * kStep) {
    add(std::integral_constant<int, 8>{}, [=](int v) { return Whole{k + v * kStep}; });
  }
  for_each_span<double>(k, s.shape[2], [&](auto span) ROWFOLD_LAMBDA {
    add(std::integral_constant<int, 1>{}, [=](int) { return span; });
  });
}

}  // namespace rowfold::ROWFOLD_TARGET::tiles

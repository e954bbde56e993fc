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

/// Reads a run of numbers, or one number over and over, with no branch and no template for each.
template <class A>
class Reader {
 public:
  /// `spare` has to outlive the reader.
  ROWFOLD_INLINE Reader(const A* first, int64_t step, Vec<A>& spare)
      : next_(first), step_(step * kLanes<A>) {
    if (step != 0) return;
    spare = splat(*first);
    next_ = reinterpret_cast<const A*>(&spare);
  }
  Reader() = default;

  ROWFOLD_INLINE Vec<A> operator()(Whole /*span*/) {
    const Vec<A> value = load(next_);
    next_ += step_;
    return value;
  }
  ROWFOLD_INLINE Vec<A> operator()(Part span) { return load(next_, Part{0, span.count}); }

 private:
  const A* next_;
  int64_t step_;
};

/// A register is filled in order and has room after it, so a run's last store is a whole vector.
template <int kArity, class A, class F>
[[gnu::noinline]] void map(const Step<A>& step, const F& f) {
  const Step<A> s = step;
  A* out = s.out.data;
  s.for_each_run([&](int64_t t, int64_t i, int64_t j) ROWFOLD_LAMBDA {
    Vec<A> spare[kArity];
    Reader<A> read[kArity];
    unrolled<kArity>([&](auto n) ROWFOLD_LAMBDA {
      read[n] = {s.args[n].at(t, i, j), s.args[n].strides[2], spare[n]};
    });
    for_each_span<A>(s.shape[2], [&](auto span) ROWFOLD_LAMBDA {
      Vec<A> x[3] = {};
      unrolled<kArity>([&](auto n) ROWFOLD_LAMBDA { x[n] = read[n](span); });
      store(out, Whole{span.offset}, f(x[0], x[1], x[2]));
    });
    out += s.shape[2];
  });
}

template <class A>
void map(message::Function function, const Step<A>& s) {
  using V = Vec<A>;
  switch (function) {
#define ROWFOLD_CASE(name, arity, formula)                                                    \
  case message::Function::name:                                                               \
    return map<arity>(s, [](V a, [[maybe_unused]] V b, [[maybe_unused]] V c) ROWFOLD_LAMBDA { \
      [[maybe_unused]] const V zero{};                                                        \
      [[maybe_unused]] const V one = splat(A{1});                                             \
      return (formula);                                                                       \
    });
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
[[gnu::noinline]] void dot(const Step<A> s) {
  A* out = s.out.data;
  for (int64_t t = 0; t < s.count; ++t) {
    for (int64_t i = 0; i < s.shape[0]; ++i) {
      Vec<A> spare[2];
      Reader<A> a(s.args[0].at(t, i, 0), s.args[0].strides[1], spare[0]);
      Reader<A> b(s.args[1].at(t, i, 0), s.args[1].strides[1], spare[1]);
      Vec<A> sums[2] = {};
      for_each_span_group<A>(s.shape[1], [&](auto n, auto span_of) ROWFOLD_LAMBDA {
        unrolled<n>([&](auto v)
                        ROWFOLD_LAMBDA { sums[v] = fma(a(span_of(v)), b(span_of(v)), sums[v]); });
      });
      *out++ = sum_lanes(sums[0] + sums[1]);
    }
  }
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
  Lookahead<A> none[2];
  for (int64_t row = 0; row < s.count * groups; row += kTileRows) {
    run_strip<A>({.rows = min<int64_t>(kTileRows, s.count * groups - row),
                  .depth = depth,
                  .columns = columns,
                  .left = {left[row], left.stride},
                  .left_step = 1,
                  .right = {s.args[1].data, s.args[1].strides[1]},
                  .start = {start[row], start.stride},
                  .out = {s.out.data + row * columns, columns}},
                 none);
  }
}

template <class A>
void outer(const Step<A>& s) {
  const auto [groups, rows, columns] = s.shape;
  const Matrix<const A> left = as_matrix(s.args[0], groups);
  Lookahead<A> none[2];
  for (int64_t row = 0; row < rows; row += kTileRows) {
    A* const sums = s.out.data + row * columns;
    run_strip<A>({.rows = min<int64_t>(kTileRows, rows - row),
                  .depth = s.count * groups,
                  .columns = columns,
                  .left = {left.data + row, 1},
                  .left_step = left.stride,
                  .right = as_matrix(s.args[1], groups),
                  .start = {sums, columns},
                  .out = {sums, columns}},
                 none);
  }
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
[[gnu::noinline]] void put_product(const Step<A> s) {
  const int64_t a_step = s.args[0].strides[2];
  const int64_t b_step = s.args[1].strides[2];
  const int64_t whole = s.shape[2] / kLanes<A> * kLanes<A>;
  s.for_each_run([&](int64_t t, int64_t i, int64_t j) ROWFOLD_LAMBDA {
    const A* a = s.args[0].at(t, i, j);
    const A* b = s.args[1].at(t, i, j);
    A* out = s.out.at(t, i, j);
    Vec<A> spare[2];
    Reader<A> read_a(a, a_step, spare[0]);
    Reader<A> read_b(b, b_step, spare[1]);
    for (Whole span; span.offset < whole; span.offset += kLanes<A>) {
      const Vec<A> term = read_a(span) * read_b(span);
      store(out, span, kAdds ? load(out, span) + term : term);
    }
    // The next edge would have to wait for a masked store to the same row.
    for (int64_t k = whole; k < s.shape[2]; ++k) {
      const A term = a[k * a_step] * b[k * b_step];
      out[k] = kAdds ? out[k] + term : term;
    }
  });
}

template <class A>
using Doubles = Vector<double, kLanes<A>>;

/// `out` holds doubles, in whole vectors.
template <bool kSquares, class A>
[[gnu::noinline]] void total(const Step<A> s) {
  for_each_span_group<A>(s.shape[2], [&](auto n, auto span_of) ROWFOLD_LAMBDA {
    Doubles<A> sums[2] = {};
    for (int64_t t = 0; t < s.count; ++t) {
      unrolled<n>([&](auto v) ROWFOLD_LAMBDA {
        const auto x = __builtin_convertvector(load(s.args[0].row(t), span_of(v)), Doubles<A>);
        sums[v] += kSquares ? x * x : x;
      });
    }
    unrolled<n>([&](auto v) ROWFOLD_LAMBDA {
      const Whole span{span_of(v).offset};
      store_bits(s.out.data, span, load_bits<Doubles<A>>(s.out.data, span) + sums[v]);
    });
  });
}

}  // namespace rowfold::ROWFOLD_TARGET::tiles

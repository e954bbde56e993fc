// A *quad* is one number for each of four heads. With the quads of a few edges side by side in a
// vector, a short row fills its lanes as well as a long one, and a softmax needs no scalar step.
// The loops here take a block's rows a *piece* at a time, which is the same columns of four heads,
// and keep whatever does not change from edge to edge in registers.
// One or two heads are *split* into four, which share their logits.
#pragma once

#include "cpu/pass.h"
#include "cpu/reducers.h"

// GCC leaves a large lambda out of line if it is called from a ROWFOLD_INLINE function, even under
// gnu::flatten. What the lambda captures then lives in memory.
#define ROWFOLD_LAMBDA __attribute__((always_inline))

namespace rowfold::ROWFOLD_TARGET::quads {

using Floats = Vec<float>;
inline constexpr int kWidth = kLanes<float>;
inline constexpr int kVectorEdges = kWidth / 4;
/// Edges to prefetch ahead. 8 was up to 1.5 times slower; at 32, two tables overflowed the L1
/// cache.
inline constexpr int kAhead = 24;
static_assert(kAhead + kBlockEdges <= kPlanPadding);

/// {pick(0), pick(1), ...} from the lanes of `a` followed by those of `b`.
template <class Pick>
ROWFOLD_INLINE Floats shuffle(Floats a, Floats b, Pick /*pick*/) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
    return pick_lanes<Pick{}(I)...>(a, b);
  }(std::make_integer_sequence<int, kWidth>{});
}

/// The quads at place(0), place(1), ... side by side.
template <class Place>
ROWFOLD_INLINE Floats join(const Place& place) {
  return join_records<float, kWidth>([&](int lane) { return place(lane / 4); }, 0);
}

ROWFOLD_INLINE Floats repeat(const float* quad) {
  return join([=](int) { return quad; });
}

/// Combines a vector's quads, and gives the result in each of them.
template <int kDistance = 4, class Op>
ROWFOLD_INLINE Floats across_edges(Floats v, const Op& op) {
  if constexpr (kDistance >= kWidth) {
    return v;
  } else {
    const Floats swapped = shuffle(v, v, [](int i) { return i ^ kDistance; });
    return across_edges<2 * kDistance>(op(v, swapped), op);
  }
}

/// A quad for each edge of a block.
struct Quads {
  ROWFOLD_INLINE Floats get(int j) const { return load(numbers + 4 * int64_t{j}); }
  ROWFOLD_INLINE void set(int j, Floats v) { store(numbers + 4 * int64_t{j}, Whole{}, v); }
  ROWFOLD_INLINE Floats splat_of(int j, int head) const { return splat(numbers[4 * j + head]); }

  alignas(kLineBytes) float numbers[4 * kBlockEdges];
};

/// The heads from kFirst to kLast. Where several loops read the same rows, each prefetches a few
/// heads of later ones, so that memory is never idle.
template <int kFirst, int kLast>
struct Fetch {
  static constexpr bool kAny = kFirst < kLast;
};

template <int N, class Size, class SpanOf>
struct Piece {
  static constexpr int kPerHead = N;
  static constexpr int kVectors = 4 * N;

  ROWFOLD_INLINE Floats of(const float* row, int i) const {
    return load(row + i / N * head_size, span_of(i % N));
  }

  /// Where vector i is in sums, whose heads are padded to whole vectors.
  ROWFOLD_INLINE Whole in_sums(int i) const {
    return {i / N * padded<float>(head_size) + span_of(i % N).offset};
  }

  template <int kFirst, int kLast>
  ROWFOLD_INLINE void fetch(const float* row, Fetch<kFirst, kLast> /*heads*/) const {
    constexpr int kLines = ceil_div(N * int64_t{kVectorBytes}, kLineBytes);
    prefetch_lines<(kLast - kFirst) * kLines>([&](int i) {
      return row + (kFirst + i / kLines) * head_size + span_of(0).offset +
             i % kLines * (kLineBytes / sizeof(float));
    });
  }

  Size head_size;
  SpanOf span_of;
};

/// Four heads of a block's edges. Size is int64_t, or a constant.
template <class Size>
struct Strip {
  const NodeId* neighbors;
  int64_t row;
  int count;
  bool is_first;
  int splits;  ///< How many times the heads were halved.
  int64_t first_head;
  Size head_size;

  ROWFOLD_INLINE Matrix<const float> columns_of(Rows rows) const {
    return {static_cast<const float*>(rows.data) + first_head * head_size, rows.stride};
  }

  template <class F>
  ROWFOLD_INLINE void for_each_piece(const F& f) const {
    for_each_span_group<float>(head_size, [&](auto n, auto span_of) ROWFOLD_LAMBDA {
      f(Piece<decltype(n)::value, Size, decltype(span_of)>{head_size, span_of});
    });
  }

  /// Calls f(j) for the first edge j of each vector of quads.
  template <class F>
  ROWFOLD_INLINE void for_each_vector(const F& f) const {
    for (int j = 0; j < count; j += kVectorEdges) f(j);
  }

  /// `v` in the quads that are edges of this block, and `rest` in the others.
  ROWFOLD_INLINE Floats only_edges(int j, Floats v, float rest) const {
    return lane_ids<float>() < 4 * (count - j) ? v : splat(rest);
  }

  /// Calls f(j, the row of edge j's neighbour) for each edge.
  template <class P, class Heads, class F>
  ROWFOLD_INLINE void for_each_row(Rows table, const P& piece, Heads heads, const F& f) const {
    const Matrix<const float> rows = columns_of(table);
    for (int j = 0; j < count; ++j) {
      if constexpr (Heads::kAny) piece.fetch(rows[neighbors[j + kAhead]], heads);
      f(j, rows[neighbors[j]]);
    }
  }
};

/// Calls f with `size`, as a constant if it is a usual one: that spares a loop most of its address
/// arithmetic, and 10 to 15% of its time.
template <class F>
void visit_head_size(int64_t size, const F& f) {
  if constexpr (kWidth >= 8) {
    if (size == 16) return f(std::integral_constant<int64_t, 16>{});
    if (size == 32) return f(std::integral_constant<int64_t, 32>{});
    if (size == 64) return f(std::integral_constant<int64_t, 64>{});
  }
  f(size);
}

// The sums of N vectors' quads, in order. Each is added up in the same way.
template <int N>
ROWFOLD_INLINE Floats sum_quads(const Floats* vectors) {
  if constexpr (N == 1) {
    return *vectors;
  } else {
    const Floats a = sum_quads<N / 2>(vectors);
    const Floats b = sum_quads<N / 2>(vectors + N / 2);
    return shuffle(a, b, [](int i) { return i / 4 * 8 + i % 4; }) +
           shuffle(a, b, [](int i) { return i / 4 * 8 + i % 4 + 4; });
  }
}

/// For each edge and head, sums `sum = step(i, vector i of the neighbour's piece, sum)` into `out`,
/// where `step` is step_of(piece).
template <class Heads, class StepOf>
ROWFOLD_INLINE void sum_heads(const auto& strip, Rows table, Heads heads, Quads& out,
                              const StepOf& step_of) {
  Floats partial[kBlockEdges + kVectorEdges];
  bool is_first = true;
  strip.for_each_piece([&]<class P>(const P& piece) ROWFOLD_LAMBDA {
    const auto step = step_of(piece);
    strip.for_each_row(table, piece, heads, [&](int j, const float* row) ROWFOLD_LAMBDA {
      Floats sums[4] = {};
      unrolled<P::kVectors>([&](auto i) {
        sums[i / P::kPerHead] = step(i, piece.of(row, i), sums[i / P::kPerHead]);
      });
      const auto ab = interleave<1>(sums[0], sums[1]);
      const auto cd = interleave<1>(sums[2], sums[3]);
      const auto all = interleave<2>(ab.low + ab.high, cd.low + cd.high);
      partial[j] = is_first ? all.low + all.high : all.low + all.high + partial[j];
    });
    is_first = false;
  });
  unrolled<kVectorEdges - 1>([&](auto i) { partial[strip.count + i] = Floats{}; });
  strip.for_each_vector([&](int j) ROWFOLD_LAMBDA {
    Floats sums = sum_quads<kVectorEdges>(partial + j);
    if (strip.splits > 0) sums += shuffle(sums, sums, [](int i) { return i ^ 1; });
    if (strip.splits > 1) sums += shuffle(sums, sums, [](int i) { return i ^ 2; });
    out.set(j, sums);
  });
}

/// A piece of one row, in registers.
template <class P>
struct Held {
  ROWFOLD_INLINE Held(const P& piece, const float* row) {
    unrolled<P::kVectors>([&](auto i) { vectors[i] = piece.of(row, i); });
  }

  ROWFOLD_INLINE Held(const P& piece, const float* const (&heads)[4]) {
    unrolled<P::kVectors>(
        [&](auto i) { vectors[i] = load(heads[i / P::kPerHead], piece.span_of(i % P::kPerHead)); });
  }

  Floats vectors[P::kVectors];
};

/// The dot products of `own`, which starts at the strip's first column, with the neighbours' rows.
template <class Heads>
ROWFOLD_INLINE void dot_heads(const auto& strip, const float* own, Rows table, Heads heads,
                              Quads& out) {
  sum_heads(strip, table, heads, out, [&](const auto& piece) {
    return [held = Held(piece, own)](int i, Floats other, Floats sum) {
      return fma(held.vectors[i], other, sum);
    };
  });
}

/// sums = start(head, sums) + the neighbours' rows times their weights.
template <class Heads, class Start>
ROWFOLD_INLINE void add_weighted(const auto& strip, Rows table, Heads heads, const Quads& weights,
                                 float* sums, const Start& start) {
  strip.for_each_piece([&]<class P>(const P& piece) ROWFOLD_LAMBDA {
    Floats total[P::kVectors];
    unrolled<P::kVectors>(
        [&](auto i) { total[i] = start(i / P::kPerHead, load(sums, piece.in_sums(i))); });
    strip.for_each_row(table, piece, heads, [&](int j, const float* row) ROWFOLD_LAMBDA {
      unrolled<P::kVectors>([&](auto i) {
        total[i] = fma(weights.splat_of(j, i / P::kPerHead), piece.of(row, i), total[i]);
      });
    });
    unrolled<P::kVectors>([&](auto i) { store(sums, piece.in_sums(i), total[i]); });
  });
}

template <class Heads>
ROWFOLD_INLINE void add_weighted(const auto& strip, Rows table, Heads heads, const Quads& weights,
                                 float* sums) {
  add_weighted(strip, table, heads, weights, sums, [](int, Floats sum) { return sum; });
}

}  // namespace rowfold::ROWFOLD_TARGET::quads

// The inner loop of every dense product: a few rows of the result, summed in registers.
#pragma once

#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {

// A tile's sums, a row of the right matrix and one factor fill the registers.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kVectorRegisters / 8;

// out[i] = start[i] + the sum over k of left[i][k * left_step] * right[k], for up to kTileRows
// rows.
template <class A>
struct ProductStrip {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Matrix<const A> left;
  int64_t left_step;
  Matrix<const A> right;
  Matrix<const A> start;
  Matrix<A> out;
  bool stream;
  bool rectifies;
};

template <int N, class A, class SpanOf>
ROWFOLD_INLINE void run_tile(const ProductStrip<A>& s, const SpanOf& span_of) {
  Vec<A> sums[kTileRows][N] = {};
  const A* left[kTileRows];
  unrolled<kTileRows>([&](auto i) { left[i] = s.left[min<int64_t>(i(), s.rows - 1)]; });
  const A* right = s.right.data;
  int64_t at = 0;
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < s.depth; ++k) {
    Vec<A> row[N];
    unrolled<N>([&](auto v) { row[v] = in_register(load(right, span_of(v))); });
    unrolled<kTileRows>([&](auto i) {
      const Vec<A> factor = splat(left[i][at]);
      unrolled<N>([&](auto v) { sums[i][v] = fma(factor, row[v], sums[i][v]); });
    });
    right += s.right.stride;
    at += s.left_step;
  }
  unrolled<kTileRows>([&](auto i) {
    if (i >= s.rows) return;
    unrolled<N>([&](auto v) {
      Vec<A> sum = s.start ? sums[i][v] + load(s.start[i], span_of(v)) : sums[i][v];
      if (s.rectifies) sum = max(Vec<A>{}, sum);
      if constexpr (std::is_same_v<decltype(span_of(v)), Whole>) {
        if (s.stream) return stream(s.out[i], span_of(v), sum);
      }
      store(s.out[i], span_of(v), sum);
    });
  });
}

template <class A>
[[gnu::noinline, gnu::flatten]] void run_strip(const ProductStrip<A> s) {
  int64_t column = 0;
  const auto tiles_of = [&]<int N>(std::integral_constant<int, N>) {
    for (; column + N * int64_t{kLanes<A>} <= s.columns; column += N * int64_t{kLanes<A>}) {
      run_tile<N>(s, [=](int64_t v) { return Whole{column + v * kLanes<A>}; });
    }
  };
  tiles_of(std::integral_constant<int, kTileVectors>{});
  if constexpr (kTileVectors > 2) tiles_of(std::integral_constant<int, 2>{});
  tiles_of(std::integral_constant<int, 1>{});
  const Part rest{column, static_cast<int>(s.columns - column)};
  if (rest.count > 0) run_tile<1>(s, [=](int) { return rest; });
}

}  // namespace rowfold::ROWFOLD_TARGET

// What the source that python/rowfold/_compiler/cuda_source.py generates is written in.
#pragma once

#include "core/formulas/elementwise.h"
#include "core/formulas/random.h"
#include "cuda/device/sweep_rows.cuh"

namespace rowfold::cuda::generated {

inline constexpr int kMostArrays = 64;

struct Arrays {
  struct Rows {
    void* data;
    int64_t stride;
  };

  template <class T>
  ROWFOLD_DEVICE T* row(int array, int64_t index) const {
    return static_cast<T*>(rows[array].data) + index * rows[array].stride;
  }

  template <class T>
  ROWFOLD_DEVICE T read(int array, int64_t index, unsigned column) const {
    return __ldg(row<const T>(array, index) + column);
  }

  const EdgeId* edge_ids;
  Rows rows[kMostArrays];
};

template <class A>
struct Functions {
  static constexpr A zero = 0;
  static constexpr A one = 1;

  ROWFOLD_DEVICE static A root(A x) { return sqrt(x); }
  ROWFOLD_DEVICE static A log1p_of_fraction(A x) { return log1p(x); }

#define ROWFOLD_DEFINE(name, arity, formula)                                                  \
  ROWFOLD_DEVICE static A f_##name(A a, [[maybe_unused]] A b = 0, [[maybe_unused]] A c = 0) { \
    return (formula);                                                                         \
  }
  ROWFOLD_FUNCTIONS(ROWFOLD_DEFINE)  // NOLINT(misc-redundant-expression)
#undef ROWFOLD_DEFINE

  ROWFOLD_DEVICE static A draw(int64_t seed, EdgeId edge, unsigned column) {
    return static_cast<A>(DrawStream(seed, edge).draw(column)) / static_cast<A>(kDrawRange);
  }

  /// Over each `team` lanes, a power of two. The whole group of `mask` has to call it.
  template <bool kLargest>
  ROWFOLD_DEVICE static A across(A x, int team, unsigned mask) {
    for (int step = team / 2; step > 0; step /= 2) {
      const A other = __shfl_xor_sync(mask, x, step);
      x = kLargest ? f_maximum(x, other) : x + other;
    }
    return x;
  }
};

/// A lane's N columns of a sum.
template <class A, int N>
struct alignas(8) Sums {
  A at[N] = {};

  ROWFOLD_DEVICE void add(const Sums& other) {
    unrolled<N>([&](int i) { at[i] += other.at[i]; });
  }
};

/// The same of the largest or smallest value. NaN wins, and a tie goes to the earlier edge.
template <class A, int N, bool kLargest>
struct alignas(8) Best {
  A at[N] = {};
  uint32_t winner[N] = {};  ///< One more than its id, or 0 for none.

  ROWFOLD_DEVICE void take(int i, A x, uint32_t edge) {
    const bool is_better = (kLargest ? x > at[i] : x < at[i]) || (is_nan(x) && !is_nan(at[i]));
    const bool ties = x == at[i] || (is_nan(x) && is_nan(at[i]));
    const bool wins = edge != 0 && (winner[i] == 0 || is_better || (ties && edge < winner[i]));
    at[i] = wins ? x : at[i];
    winner[i] = wins ? edge : winner[i];
  }

  ROWFOLD_DEVICE void add(const Best& other) {
    unrolled<N>([&](int i) { take(i, other.at[i], other.winner[i]); });
  }
};

}  // namespace rowfold::cuda::generated

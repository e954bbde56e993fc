// Moves between vectors and short runs of numbers, such as one edge's numbers for a few heads.
#pragma once

#include "cpu/simd/access.h"

namespace rowfold::ROWFOLD_TARGET {

/// {pick(0), pick(1), ...} from the lanes of `a` followed by those of `b`.
template <class V, class Pick>
ROWFOLD_INLINE V shuffle(V a, V b, Pick /*pick*/) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
    return pick_lanes<Pick{}(I)...>(a, b);
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

/// Runs of kRun lanes from `a` and `b` in turn.
template <int kRun, class V>
ROWFOLD_INLINE Halves<V> zip(V a, V b) {
  constexpr int kN = kLanesOf<V>;
  constexpr auto kLow = [](int i) { return i / (2 * kRun) * kRun + i % kRun + i / kRun % 2 * kN; };
  return {shuffle(a, b, kLow), shuffle(a, b, [](int i) { return decltype(kLow){}(i) + kN / 2; })};
}

/// Its inverse: the even runs, and the odd ones.
template <int kRun, class V>
ROWFOLD_INLINE Halves<V> unzip(V a, V b) {
  return {shuffle(a, b, [](int i) { return i / kRun * 2 * kRun + i % kRun; }),
          shuffle(a, b, [](int i) { return i / kRun * 2 * kRun + i % kRun + kRun; })};
}

/// The runs of kRun numbers at place(first), place(first + 1), ... side by side in N lanes.
template <class A, int kRun, int N = kLanes<A>, class Place>
ROWFOLD_INLINE Vector<A, N> join(const Place& place, int first) {
  if constexpr (N == kRun) {
    return load_bits<Vector<A, N>>(place(first), Whole{});
  } else if constexpr (kRun == 1 && N <= 4) {
    return [&]<int... I>(std::integer_sequence<int, I...>) ROWFOLD_LAMBDA {
      return Vector<A, N>{*place(first + I)...};
    }(std::make_integer_sequence<int, N>{});
  } else {
    return concatenate(join<A, kRun, N / 2>(place, first),
                       join<A, kRun, N / 2>(place, first + N / 2 / kRun));
  }
}

/// One run, over and over.
template <int kRun, class A>
ROWFOLD_INLINE Vec<A> repeat(const A* run) {
  if constexpr (kRun == 1) {
    return splat(*run);
  } else {
    return join<A, kRun>([=](int) { return run; }, 0);
  }
}

/// Reads records of four runs each, from record(first) on: fields[f] joins their f-th runs.
template <class A, int kRun, class Record>
ROWFOLD_INLINE void join_fields(const Record& record, int first, Vec<A> (&fields)[4]) {
  constexpr int kSize = 4 * kRun;
  Vec<A> read[4];
  unrolled<4>([&](auto v) {
    constexpr int kStart = v * kLanes<A>;
    if constexpr (kSize <= kLanes<A>) {
      read[v] = join<A, kSize>(record, first + kStart / kSize);
    } else {
      read[v] = load(record(first + kStart / kSize) + kStart % kSize);
    }
  });
  const auto [early_even, early_odd] = unzip<kRun>(read[0], read[1]);
  const auto [late_even, late_odd] = unzip<kRun>(read[2], read[3]);
  const auto even = unzip<kRun>(early_even, late_even);
  const auto odd = unzip<kRun>(early_odd, late_odd);
  fields[0] = even.low;
  fields[1] = odd.low;
  fields[2] = even.high;
  fields[3] = odd.high;
}

/// Combines a vector's runs, and gives the result in each of them.
template <int kRun, class V, class Op>
ROWFOLD_INLINE V across_runs(V v, const Op& op) {
  if constexpr (kRun >= kLanesOf<V>) {
    return v;
  } else {
    return across_runs<2 * kRun>(op(v, shuffle(v, v, [](int i) { return i ^ kRun; })), op);
  }
}

/// The sum of a vector's runs, in the first lanes of a shorter vector.
template <int kRun, class V>
ROWFOLD_INLINE auto sum_runs(V v) {
  return across_runs<kRun>(fold<4>(v, kPlus), kPlus);
}

/// A vector of *partial sums* in runs of kRun stands for the sum of its runs. This makes N such
/// vectors into one, in runs of N * kRun. Every sum is added up in the same order, so it does not
/// depend on which of the vectors it came from.
template <int kRun, int N, class V>
ROWFOLD_INLINE V merge_partial_sums(const V* vectors) {
  if constexpr (N == 1) {
    return *vectors;
  } else {
    constexpr int kN = kLanesOf<V>;
    constexpr int kHalf = kRun * N / 2;
    const V a = merge_partial_sums<kRun, N / 2>(vectors);
    const V b = merge_partial_sums<kRun, N / 2>(vectors + N / 2);
    if constexpr (kHalf < 4 && kN >= 4) {
      const auto [low, high] = interleave<kHalf>(a, b);
      return low + high;
    } else {
      return shuffle(a, b, [](int i) { return i + i / kHalf % 2 * kN; }) +
             shuffle(a, b, [](int i) { return (i ^ kHalf) + i / kHalf % 2 * kN; });
    }
  }
}

}  // namespace rowfold::ROWFOLD_TARGET

// The running state of a reduction over N vectors of one row. It lives in registers.
#pragma once

#include "core/host/prefetch_level.h"
#include "cpu/simd/access.h"

namespace rowfold::ROWFOLD_TARGET {

/// Covers columns [begin, end) of T with as few panels as may be, none overlapping another. Calls
/// f(n, column, span_of) for each, where span_of gives its n vectors, counted from its column.
template <class T, class F>
ROWFOLD_INLINE void for_each_panel(int64_t begin, int64_t end, const F& f) {
  unrolled<4>([&](auto i) {
    constexpr int kVectors = 8 >> i;
    for (; begin + kVectors * int64_t{kLanes<T>} <= end; begin += kVectors * int64_t{kLanes<T>}) {
      f(std::integral_constant<int, kVectors>{}, begin, [](int v) { return Whole{v * kLanes<T>}; });
    }
  });
  const Part rest{0, static_cast<int>(end - begin)};
  if (rest.count > 0) f(std::integral_constant<int, 1>{}, begin, [=](int) { return rest; });
}

/// Prefetches address(0) to address(N - 1) into the cache that suits this processor.
template <int N, class Address>
ROWFOLD_INLINE void prefetch_lines(const Address& address) {
  if (prefetches_to_l1) {
    unrolled<N>([&](auto i) { prefetch(address(i)); });
  } else {
    unrolled<N>([&](auto i) { prefetch_to_l2(address(i)); });
  }
}

/// Prefetches the columns that a state is about to take in.
template <int kColumns, class T>
ROWFOLD_INLINE void prefetch_panel(const T* row) {
  prefetch_lines<ceil_div(kColumns * sizeof(T), kLineBytes)>(
      [=](int line) { return row + line * (kLineBytes / sizeof(T)); });
}

template <class A, int N>
struct Sum {
  Vec<A> value[N] = {};

  template <class Message>
  ROWFOLD_INLINE void add(const Message& message) {
    unrolled<N>([&](auto v) { value[v] += message(v); });
  }

  template <class Message>
  ROWFOLD_INLINE void add(const Message& message, Vec<A> factor) {
    unrolled<N>([&](auto v) { value[v] = fma(factor, message(v), value[v]); });
  }

  /// Divides by `count`, then multiplies by `*factor` if there is one.
  ROWFOLD_INLINE void scale(int64_t count, const A* factor) {
    if (count > 1) unrolled<N>([&](auto v) { value[v] /= static_cast<A>(count); });
    if (factor != nullptr) unrolled<N>([&](auto v) { value[v] *= *factor; });
  }
};

/// The smallest or largest message so far, and the rank of the first edge that sent it.
template <class A, int N, bool kLargest>
struct Extremum {
  Vec<A> value[N];
  Mask<A> winner[N];
  Vec<A> total = {};  ///< Of every message: NaN if one of them was.

  /// The first edge holds the title until it is beaten, so it wins a row of infinities too.
  ROWFOLD_INLINE explicit Extremum(Mask<A> first_rank) {
    unrolled<N>([&](auto v) {
      value[v] = splat(kLargest ? -kInfinity<A> : kInfinity<A>);
      winner[v] = first_rank;
    });
  }

  /// The result of an empty row.
  ROWFOLD_INLINE void clear() {
    unrolled<N>([&](auto v) {
      value[v] = Vec<A>{};
      winner[v] = Mask<A>{} - 1;
    });
  }

  /// Passes over NaN, which keeps each edge one instruction from the next. If may_have_missed_nan()
  /// afterwards, the row has to be done again with add_exactly.
  template <class Message>
  ROWFOLD_INLINE void add(const Message& message, Mask<A> rank) {
    Vec<A> sum;
    unrolled<N>([&](auto v) {
      const Vec<A> m = in_register(message(v));
      winner[v] = (kLargest ? m > value[v] : m < value[v]) ? rank : winner[v];
      value[v] = kLargest ? max(m, value[v]) : min(m, value[v]);
      sum = v == 0 ? m : sum + m;
    });
    total += sum;
  }

  /// For messages out of order, none of them NaN: a tie goes to the lower of the ranks.
  template <class Message, class Rank>
  ROWFOLD_INLINE void merge(const Message& message, const Rank& rank) {
    unrolled<N>([&](auto v) {
      const Vec<A> m = in_register(message(v));
      const Mask<A> r = in_register(rank(v));
      const Mask<A> lower = r < winner[v] ? r : winner[v];
      const Mask<A> next = (kLargest ? m > value[v] : m < value[v]) ? r : winner[v];
      const Mask<A> chosen = m == value[v] ? lower : next;
      value[v] = chosen == r ? m : value[v];
      winner[v] = chosen;
    });
  }

  ROWFOLD_INLINE bool may_have_missed_nan() const { return any(total != total); }

  /// The first NaN wins and is never displaced.
  template <class Message>
  ROWFOLD_INLINE void add_exactly(const Message& message, Mask<A> rank) {
    unrolled<N>([&](auto v) {
      const Vec<A> m = message(v);
      const Mask<A> holds = (kLargest ? m <= value[v] : m >= value[v]) | (value[v] != value[v]);
      winner[v] = holds ? winner[v] : rank;
      value[v] = holds ? value[v] : m;
    });
  }
};

}  // namespace rowfold::ROWFOLD_TARGET

// A *strip* is four, two or one of the heads of a block's edges. Its vectors hold those heads'
// numbers for a few edges side by side, so a short row fills its lanes about as well as a long one,
// and a softmax needs no scalar step.
#pragma once

#include "cpu/pass.h"
#include "cpu/simd/transpose.h"

namespace rowfold::ROWFOLD_TARGET {

template <class A>
inline constexpr int kWidestStrip = kLanes<A> < 4 ? kLanes<A> : 4;

template <class A>
constexpr int64_t count_strips(int64_t heads) {
  return heads / kWidestStrip<A> + (heads % kWidestStrip<A> + 1) / 2;
}

/// Calls f(its number of heads as a constant, its first head, its index) for each strip.
template <class A, class F>
ROWFOLD_INLINE void cut_into_strips(int64_t heads, const F& f) {
  int64_t head = 0;
  int64_t index = 0;
  for (; head + kWidestStrip<A> <= heads; head += kWidestStrip<A>) {
    f(std::integral_constant<int, kWidestStrip<A>>{}, head, index++);
  }
  if constexpr (kWidestStrip<A> > 2) {
    if (heads % 4 >= 2) f(std::integral_constant<int, 2>{}, head, index++);
  }
  if (heads % 2 == 1) f(std::integral_constant<int, 1>{}, heads - 1, index);
}

/// A number for each edge and head of a strip. Those past the block's end may be anything.
template <class A, int kHeads>
struct Numbers {
  /// The vector that starts at edge j.
  ROWFOLD_INLINE Vec<A> get(int j) const { return load(at + int64_t{kHeads} * j); }
  ROWFOLD_INLINE void set(int j, Vec<A> v) { store(at + int64_t{kHeads} * j, Whole{}, v); }

  alignas(kLineBytes) A at[kHeads * kBlockEdges];
};

template <class A, int kHeadsOfStrip>
struct Strip {
  static constexpr int kHeads = kHeadsOfStrip;
  static constexpr int kVectorEdges = kLanes<A> / kHeads;

  const Block<A>& block;
  int count;  ///< The block's, where no store can be taken to change it.
  int64_t first_head;
  int64_t index;

  /// Calls f(j) for the first edge j of each vector.
  template <class F>
  ROWFOLD_INLINE void for_each_vector(const F& f) const {
    int j = 0;
    do {
      f(j);
      j += kVectorEdges;
    } while (kVectorEdges < kBlockEdges && j < count);
  }

  /// `v` in the lanes that are edges of this block, and `rest` in the others.
  ROWFOLD_INLINE Vec<A> only_edges(int j, Vec<A> v, A rest) const {
    return lane_ids<A>() < kHeads * (count - j) ? v : splat(rest);
  }

  /// Prefetches what read() will want of the next block.
  template <class Id>
  ROWFOLD_INLINE void prefetch_next(Matrix<const A> rows, const Id* ids) const {
    block.prefetch_next(Matrix(rows.data + first_head, rows.stride), ids);
  }

  /// The vector that starts at edge j, of a matrix with a column for each head.
  template <class Id>
  ROWFOLD_INLINE Vec<A> read(Matrix<const A> rows, const Id* ids, int j) const {
    const Matrix<const A> columns(rows.data + first_head, rows.stride);
    const auto place = [&](int i) { return columns[ids[int64_t{j} + i]]; };
    if constexpr (kVectorEdges >= 16) {
      const auto early = join<A, kHeads, kLanes<A> / 2>(place, 0);
      if (count <= kVectorEdges / 2) return concatenate(early, early);
      return concatenate(early, join<A, kHeads, kLanes<A> / 2>(place, kVectorEdges / 2));
    } else {
      return join<A, kHeads>(place, 0);
    }
  }
};

// Out of line, or GCC would hold the exponential's constants across strips, and save and restore
// them all around each call of a row loop.
template <int kHeads, class A, class F>
[[gnu::noinline, gnu::flatten]] void run_strip(const Block<A>& block, int64_t first_head,
                                               int64_t index, const F f) {
  f(Strip<A, kHeads>{block, block.count, first_head, index});
}

template <class A, class F>
ROWFOLD_INLINE void for_each_strip(const Block<A>& block, int64_t heads, const F& f) {
  cut_into_strips<A>(heads, [&](auto size, int64_t first_head, int64_t index)
                                ROWFOLD_LAMBDA { run_strip<size>(block, first_head, index, f); });
}

}  // namespace rowfold::ROWFOLD_TARGET

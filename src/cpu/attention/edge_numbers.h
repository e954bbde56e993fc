// What a call may add for each edge and head: arrays in the caller's edge order, and dropout. All
// of it is out of line, so that a pass pays one branch for what a call leaves out.
#pragma once

#include "cpu/attention/strip.h"

namespace rowfold::ROWFOLD_TARGET {

/// Calls f(j, the vector of `per_edge` that starts at edge j) over a strip.
template <class A, int kHeads, class F>
ROWFOLD_INLINE void for_each_edge_vector(const Strip<A, kHeads>& strip, Matrix<const A> per_edge,
                                         const F& f) {
  const EdgeId* ids = strip.block.edge_ids;
  strip.prefetch_next(per_edge, ids);
  strip.for_each_vector([&](int j) ROWFOLD_LAMBDA { f(j, strip.read(per_edge, ids, j)); });
}

template <class A, int kHeads>
[[gnu::noinline, gnu::flatten]] void read_edges(const Strip<A, kHeads>& strip,
                                                Matrix<const A> per_edge,
                                                Numbers<A, kHeads>& numbers) {
  for_each_edge_vector(strip, per_edge, [&](int j, Vec<A> v) { numbers.set(j, v); });
}

template <class A, int kHeads>
[[gnu::noinline, gnu::flatten]] void add_edges(const Strip<A, kHeads>& strip,
                                               Matrix<const A> per_edge,
                                               Numbers<A, kHeads>& numbers) {
  for_each_edge_vector(strip, per_edge,
                       [&](int j, Vec<A> v) { numbers.set(j, numbers.get(j) + v); });
}

template <class A, int kHeads>
[[gnu::noinline, gnu::flatten]] void multiply_by_edges(const Strip<A, kHeads>& strip,
                                                       Matrix<const A> per_edge,
                                                       Numbers<A, kHeads>& numbers) {
  for_each_edge_vector(strip, per_edge,
                       [&](int j, Vec<A> v) { numbers.set(j, numbers.get(j) * v); });
}

template <class A, int kHeads>
[[gnu::noinline, gnu::flatten]] void write_edges(const Strip<A, kHeads>& strip,
                                                 const Numbers<A, kHeads>& numbers,
                                                 Matrix<A> per_edge) {
  const Matrix<A> out = {per_edge.data + strip.first_head, per_edge.stride};
  const EdgeId* ids = strip.block.edge_ids;
  for (int64_t j = 0, count = strip.count; j < count; ++j) {
    prefetch(out[ids[j + kBlockEdges]]);
    std::memcpy(out[ids[j]], numbers.at + kHeads * j, kHeads * sizeof(A));
  }
}

/// What dropout multiplies each weight by.
template <class A, int kHeads>
[[gnu::noinline, gnu::flatten]] void draw_factors(const Strip<A, kHeads>& strip,
                                                  const Dropout& dropout, Numbers<A, kHeads>& out) {
  constexpr int kStep = Strip<A, kHeads>::kVectorEdges;
  const uint64_t seed = *dropout.seed;
  for (int j = 0; j < strip.count; j += kLanes<A>) {
    const auto edges = load_bits<Vector<uint32_t, kLanes<A>>>(strip.block.edge_ids, Whole{j});
    const auto of_head = [&](int head) {
      const auto draws = DrawStream(seed, strip.first_head + head).draw(edges);
      return __builtin_convertvector(draws, Mask<A>) < static_cast<int32_t>(dropout.threshold)
                 ? Vec<A>{}
                 : splat(static_cast<A>(dropout.scale));
    };
    const auto set_both = [&](int first, Halves<Vec<A>> vectors) {
      out.set(first, vectors.low);
      out.set(first + kStep, vectors.high);
    };
    if constexpr (kHeads == 1) {
      out.set(j, of_head(0));
    } else if constexpr (kHeads == 2) {
      set_both(j, zip<1>(of_head(0), of_head(1)));
    } else {
      const auto first = zip<1>(of_head(0), of_head(1));
      const auto second = zip<1>(of_head(2), of_head(3));
      set_both(j, zip<2>(first.low, second.low));
      set_both(j + 2 * kStep, zip<2>(first.high, second.high));
    }
  }
}

/// Applies what comes after the softmax: dropout, and the edges' own weights.
template <class A, int kHeads>
ROWFOLD_INLINE void drop_and_weigh(const Strip<A, kHeads>& strip, const AttentionProblem& problem,
                                   Numbers<A, kHeads>& weights) {
  if (problem.dropout.seed != nullptr) [[unlikely]] {
    Numbers<A, kHeads> kept;
    draw_factors(strip, problem.dropout, kept);
    strip.for_each_vector([&](int j) { weights.set(j, weights.get(j) * kept.get(j)); });
  }
  const Matrix<const A> edge_weight(problem.in.edge_weight);
  if (edge_weight) [[unlikely]] {
    multiply_by_edges(strip, edge_weight, weights);
  }
}

}  // namespace rowfold::ROWFOLD_TARGET

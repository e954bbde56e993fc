// Distances are sums of squared differences, so they keep their digits far from the origin.
#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {
namespace {

template <class A>
inline constexpr int kTileParts = kTilePoints / kLanes<A>;

/// A box's distance is rounded otherwise than a point's.
template <class A>
inline constexpr A kSlack = 0.99999;

/// The squared distances from each of N queries to a tile's points.
template <int N, class A>
ROWFOLD_INLINE void measure(const A* tile, const A* const* queries, int64_t dims,
                            Vec<A> (*out)[kTileParts<A>]) {
  Vec<A> sums[N][kTileParts<A>] = {};  // Unlike `out`, these stay in registers.
  for (int64_t dim = 0; dim < dims; ++dim, tile += kTilePoints) {
    unrolled<N>([&](auto q) {
      const Vec<A> coordinate = splat(queries[q][dim]);
      unrolled<kTileParts<A>>([&](auto v) {
        const Vec<A> difference = load(tile, Whole{v * kLanes<A>}) - coordinate;
        sums[q][v] = fma(difference, difference, sums[q][v]);
      });
    });
  }
  unrolled<N>([&](auto q) { unrolled<kTileParts<A>>([&](auto v) { out[q][v] = sums[q][v]; }); });
}

/// The points that one query has found so far, and the bound that the next has to beat.
template <class A>
class Nearest {
 public:
  Nearest() = default;
  ROWFOLD_INLINE Nearest(const SearchTask& task, int64_t query, Candidate* candidates)
      : task_(&task),
        query_(query),
        candidates_(candidates),
        most_(task.options.most),
        skipped_(task.options.skips_self ? static_cast<int32_t>(query) : -1),
        is_unbounded_(task.options.radius == kInfinity<double>),
        bound_(static_cast<A>(task.options.radius * task.options.radius)),
        bound_id_(is_unbounded_ ? INT32_MAX : -1) {}

  ROWFOLD_INLINE A bound() const { return bound_; }
  ROWFOLD_INLINE int32_t bound_id() const { return bound_id_; }

  ROWFOLD_INLINE void finish() {
    const bool is_kept = task_->found != nullptr;
    if (is_kept && most_ > kFewNeighbors) keep_nearest(candidates_, count_, most_, is_unbounded_);
    count_ = task_->counts[query_] = min(count_, most_);
    for (int64_t i = 0; is_kept && i < count_; ++i) {
      task_->found[task_->places[query_] + i] = candidates_[i].id;
    }
  }

  ROWFOLD_INLINE void add(A distance, int32_t id) {
    if (distance > bound_ || (distance == bound_ && id > bound_id_) || id < 0 || id == skipped_)
      return;
    if (task_->found == nullptr) {
      if (++count_ == most_) bound_ = -1;  // No more would count.
      return;
    }
    int64_t place = count_++;
    for (; most_ <= kFewNeighbors && place > 0; --place) {
      const Candidate before = candidates_[place - 1];
      if (before.distance < distance || (before.distance == distance && before.id < id)) break;
      candidates_[place] = before;
    }
    candidates_[place] = {distance, id};
    if (count_ < most_ || (most_ > kFewNeighbors && count_ - most_ < most_)) return;
    if (most_ > kFewNeighbors) keep_nearest(candidates_, count_, most_, false);
    count_ = most_;
    bound_ = static_cast<A>(candidates_[most_ - 1].distance);
    bound_id_ = candidates_[most_ - 1].id;
  }

 private:
  const SearchTask* task_ = nullptr;
  int64_t query_ = 0;
  Candidate* candidates_ = nullptr;
  int64_t most_ = 0;
  int64_t count_ = 0;
  int32_t skipped_ = 0;
  bool is_unbounded_ = false;
  A bound_ = 0;
  int32_t bound_id_ = 0;
};

/// The same for a few neighbours in float32, with no branch to mispredict. A distance and a number
/// share the bits of a double, and so sort as one. The keys ascend through the vectors' first
/// lanes, then through their second lanes, and so on.
class FewNearest {
 public:
  ROWFOLD_INLINE FewNearest() = default;
  ROWFOLD_INLINE FewNearest(const SearchTask& task, int64_t query, Candidate* /*unused*/)
      : task_(&task),
        query_(query),
        skipped_(task.options.skips_self ? static_cast<int32_t>(query) : -1),
        vectors_((static_cast<int>(task.options.most) + kWidth - 1) / kWidth),
        last_(place_of(static_cast<int>(task.options.most) - 1)),
        none_(key_of(static_cast<float>(task.options.radius * task.options.radius),
                     task.options.radius == kInfinity<double> ? INT32_MAX : 0)) {
    for (int v = 0; v < vectors_; ++v) store(keys_, Whole{v * int64_t{kWidth}}, splat(none_));
  }

  ROWFOLD_INLINE float bound() const {
    return __builtin_bit_cast(float, static_cast<uint32_t>(bits_of(keys_[last_]) >> 32));
  }
  ROWFOLD_INLINE int32_t bound_id() const { return static_cast<int32_t>(bits_of(keys_[last_])); }

  ROWFOLD_INLINE void finish() {
    int32_t* const found = task_->found + task_->places[query_];
    int64_t count = 0;
    for (int lane = 0; lane < kWidth; ++lane) {
      for (int v = 0; v < vectors_ && count < task_->options.most; ++v) {
        const double key = keys_[v * kWidth + lane];
        if (key < none_) found[count++] = static_cast<int32_t>(bits_of(key));
      }
    }
    task_->counts[query_] = count;
  }

  ROWFOLD_INLINE void add(float distance, int32_t id) {
    if (id < 0 || id == skipped_) return;
    const Vec<double> key = splat(key_of(distance, id));
    const Vec<double> end = load(keys_, Whole{(vectors_ - 1) * int64_t{kWidth}});
    Vec<double> before{};
    unrolled<kWidth - 1>([&](auto lane) { before[lane + 1] = end[int{lane}]; });
    for (Whole span{0}; span.offset < vectors_ * int64_t{kWidth}; span.offset += kWidth) {
      const Vec<double> own = load(keys_, span);
      store(keys_, span, min(max(before, key), own));
      before = own;
    }
  }

 private:
  static constexpr int kWidth = kLanes<double>;
  static constexpr uint64_t kNormal = uint64_t{1} << 52;  // A processor may flush smaller doubles.

  ROWFOLD_INLINE static double key_of(float distance, int32_t id) {
    const uint64_t high = __builtin_bit_cast(uint32_t, distance);
    return __builtin_bit_cast(double, (high << 32 | static_cast<uint32_t>(id)) + kNormal);
  }
  ROWFOLD_INLINE static uint64_t bits_of(double key) {
    return __builtin_bit_cast(uint64_t, key) - kNormal;
  }
  ROWFOLD_INLINE int place_of(int rank) const { return rank % vectors_ * kWidth + rank / vectors_; }

  const SearchTask* task_;
  int64_t query_;
  int32_t skipped_;
  int vectors_;
  int last_;
  double none_;
  alignas(64) double keys_[kFewNeighbors];
};

/// Whether a box at this distance, with no lower numbers than this, may hold a nearer point.
template <class Kept, class A>
ROWFOLD_INLINE bool may_gain(const Kept& kept, A distance, int32_t least_id) {
  return distance * kSlack<A> <= kept.bound() && (kept.bound() > 0 || least_id < kept.bound_id());
}

template <class A, class Kept>
ROWFOLD_INLINE void offer(Kept& kept, const Vec<A>* distances, const int32_t* ids) {
  uint32_t bits = 0;
  unrolled<kTileParts<A>>(
      [&](auto v) { bits |= lane_bits(distances[v] <= kept.bound()) << v * kLanes<A>; });
  if (bits == 0) return;
  A each[kTilePoints];
  unrolled<kTileParts<A>>([&](auto v) { store(each, Whole{v * kLanes<A>}, distances[v]); });
  for (; bits != 0; bits &= bits - 1) kept.add(each[__builtin_ctz(bits)], ids[__builtin_ctz(bits)]);
}

/// Goes down the nearer half first. kDims is 0 if it is not a constant.
template <class A, class Kept, int kDims>
[[gnu::noinline, gnu::flatten]] void search_tree(const SearchTask& task, int64_t q) {
  const Tiles& tiles = task.tiles;
  const int64_t dims = kDims > 0 ? kDims : tiles.dims;
  const A* const query = static_cast<const A*>(task.queries) + q * dims;
  struct Node {
    int64_t index;
    int64_t tile;
    int64_t tiles;
    A distance;
  };
  const auto node_at = [&](int64_t index, int64_t tile, int64_t count) {
    const A* box = static_cast<const A*>(tiles.boxes) + index * dims * 2;
    A sum = 0;
    for (int64_t dim = 0; dim < dims; ++dim) {
      const A gap = min(max(query[dim], box[2 * dim]), box[2 * dim + 1]) - query[dim];
      sum += gap * gap;
    }
    return Node{index, tile, count, sum};
  };
  Kept nearest(task, q, task.workspace);
  const int64_t first = tiles.first_tile[task.cloud];
  Node stack[40];
  stack[0] = {2 * first, first, tiles.first_tile[task.cloud + 1] - first, 0};
  for (int depth = 1; depth > 0;) {
    Node node = stack[--depth];
    if (!may_gain(nearest, node.distance, tiles.least_ids[node.index])) continue;
    while (node.tiles > 1 && node.distance * kSlack<A> <= nearest.bound()) {
      const int64_t half = node.tiles / 2;
      const Node left = node_at(node.index + 1, node.tile, half);
      const Node right = node_at(node.index + 2 * half, node.tile + half, node.tiles - half);
      const bool is_left_nearer = left.distance <= right.distance;
      stack[depth] = is_left_nearer ? right : left;
      depth += static_cast<int>(stack[depth].distance * kSlack<A> <= nearest.bound());
      node = is_left_nearer ? left : right;
    }
    if (node.tiles > 1) continue;
    Vec<A> sums[1][kTileParts<A>];
    measure<1>(static_cast<const A*>(tiles.values) + node.tile * dims * kTilePoints, &query, dims,
               sums);
    offer<A>(nearest, sums[0], tiles.ids + node.tile * kTilePoints);
  }
  nearest.finish();
}

/// Several queries share each load, and a group of them shares a tile while it is in the cache.
template <class A, class Kept>
[[gnu::noinline, gnu::flatten]] void search_all(const SearchTask& task) {
  constexpr int kTogether = SearchTask::kMostTogether / kTileParts<A>;
  constexpr bool kHasOwnRoom = std::is_same_v<Kept, FewNearest>;
  constexpr int kGroup = kHasOwnRoom ? 32 : kTogether;
  const Tiles& tiles = task.tiles;
  for (int64_t first = task.first; first < task.last; first += kGroup) {
    const int64_t count = min<int64_t>(kGroup, task.last - first);
    const A* queries[kGroup];
    Kept nearest[kGroup];
    for (int64_t i = 0; i < kGroup; ++i) {
      queries[i] = static_cast<const A*>(task.queries) + (first + min(i, count - 1)) * tiles.dims;
      if (i < count)
        nearest[i] = {task, first + i, task.workspace + (kHasOwnRoom ? 0 : i * task.room)};
    }
    for (int64_t t = tiles.first_tile[task.cloud]; t < tiles.first_tile[task.cloud + 1]; ++t) {
      const A* tile = static_cast<const A*>(tiles.values) + t * tiles.dims * kTilePoints;
      for (int64_t q = 0; q < count; q += kTogether) {
        Vec<A> sums[kTogether][kTileParts<A>];
        measure<kTogether>(tile, queries + q, tiles.dims, sums);
        unrolled<kTogether>([&](auto i) {
          if (q + i < count) offer<A>(nearest[q + i], sums[i], tiles.ids + t * kTilePoints);
        });
      }
    }
    for (int64_t i = 0; i < count; ++i) nearest[i].finish();
  }
}

template <class A, class Kept>
void search_in(const SearchTask& task) {
  if (task.tiles.boxes == nullptr) return search_all<A, Kept>(task);
  const auto one = task.tiles.dims == 3 ? search_tree<A, Kept, 3> : search_tree<A, Kept, 0>;
  for (int64_t q = task.first; q < task.last; ++q) one(task, q);
}

template <class A>
void choose_farthest(const FarthestTask& task) {
  const Tiles& tiles = task.tiles;
  const int64_t start = tiles.starts[task.cloud];
  const int64_t size = tiles.starts[task.cloud + 1] - start;
  const int64_t places = round_up(size, kTilePoints);
  const int64_t dims = tiles.dims;
  const A* values =
      static_cast<const A*>(tiles.values) + tiles.first_tile[task.cloud] * dims * kTilePoints;
  A* const distances = static_cast<A*>(task.distances);  // -1 for what cannot be chosen.
  for (int64_t i = 0; i < places; ++i) distances[i] = i < size ? kInfinity<A> : -1;
  for (int64_t i = 1; i < task.count; ++i) {
    const int64_t last = task.chosen[i - 1] - start;
    const A* from = values + last / kTilePoints * dims * kTilePoints + last % kTilePoints;
    distances[last] = -1;
    Vec<A> largest = splat<A>(-1);
    for (int64_t place = 0; place < places; place += kTilePoints) {
      const A* tile = values + place * dims;
      Vec<A> sums[kTileParts<A>] = {};
      for (int64_t at = 0; at < dims * kTilePoints; at += kTilePoints) {
        unrolled<kTileParts<A>>([&](auto v) {
          const Vec<A> difference = load(tile + at, Whole{v * kLanes<A>}) - from[at];
          sums[v] = fma(difference, difference, sums[v]);
        });
      }
      unrolled<kTileParts<A>>([&](auto v) {
        const Whole span{place + v * kLanes<A>};
        const Vec<A> nearest = min(sums[v], load(distances, span));
        store(distances, span, nearest);
        largest = max(largest, nearest);
      });
    }
    const A most = max_lanes(largest);
    Whole span{0};
    while (!any(load(distances, span) == most)) span.offset += kLanes<A>;
    task.chosen[i] = start + span.offset + __builtin_ctz(lane_bits(load(distances, span) == most));
  }
}

}  // namespace

void search(const SearchTask& task) {
  if (task.tiles.dtype == DType::kFloat64) return search_in<double, Nearest<double>>(task);
  if (task.options.most > kFewNeighbors) return search_in<float, Nearest<float>>(task);
  search_in<float, FewNearest>(task);
}

void farthest(const FarthestTask& task) {
  (task.tiles.dtype == DType::kFloat64 ? choose_farthest<double> : choose_farthest<float>)(task);
}

}  // namespace rowfold::ROWFOLD_TARGET

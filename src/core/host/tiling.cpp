// Builds k-d trees (Bentley, 1975) whose leaves are tiles.
#include "core/host/tiling.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/formulas/numbers.h"
#include "core/runtime/parallel.h"

namespace rowfold {

template <class A>
class Tiling::Builder {
 public:
  Builder(Tiling& tiling, const ArrayView& points, const Context& context)
      : tiling_(tiling),
        tiles_(tiling.tiles_),
        points_(static_cast<const A*>(points.data)),
        threads_(threads_for(points.size() * 64, context.threads)),
        order_(*context.allocator, points.shape[0]) {}

  void build() {
    std::vector<Part> roots;
    for (int64_t cloud = 0; cloud < tiles_.clouds; ++cloud) {
      const int64_t tile = tiles_.first_tile[cloud];
      const Part root{tiles_.starts[cloud], tiles_.starts[cloud + 1], tile, 2 * tile};
      if (root.first < root.last) roots.push_back(root);
    }
    for (int64_t i = 0; i < order_.size(); ++i) order_[i].second = static_cast<int32_t>(i);
    if (tiles_.boxes != nullptr) split_all(roots);
    for_each(roots, [&](const Part& root) { fill(root); });
  }

 private:
  /// A node, with its places in the order of the points.
  struct Part {
    int64_t first;
    int64_t last;
    int64_t tile;
    int64_t node;

    bool is_leaf() const { return last - first <= kTilePoints; }
    std::pair<Part, Part> halves() const {
      const int64_t half = ceil_div(last - first, kTilePoints) / 2;
      const int64_t middle = first + half * kTilePoints;
      return {{first, middle, tile, node + 1}, {middle, last, tile + half, node + 2 * half}};
    }
  };

  template <class F>
  void for_each(const std::vector<Part>& parts, const F& f) const {
    parallel_for(std::ssize(parts), threads_, [&](int64_t first, int64_t last, int) {
      for (int64_t i = first; i < last; ++i) f(parts[i]);
    });
  }

  A value(int64_t place, int64_t dim) const {
    return points_[order_[place].second * tiles_.dims + dim];
  }

  // A level at a time, until there are enough parts for the threads to share.
  void split_all(std::vector<Part> parts) const {
    while (!parts.empty() && std::ssize(parts) < int64_t{4} * threads_) {
      std::erase_if(parts, [](const Part& part) { return part.is_leaf(); });
      for_each(parts, [&](const Part& part) { split(part); });
      std::vector<Part> next;
      for (const Part& part : parts)
        next.insert(next.end(), {part.halves().first, part.halves().second});
      parts = std::move(next);
    }
    for_each(parts, [&](const Part& part) { split_to_leaves(part); });
  }

  void split_to_leaves(const Part& part) const {  // NOLINT(misc-no-recursion)
    if (part.is_leaf()) return;
    split(part);
    split_to_leaves(part.halves().first);
    split_to_leaves(part.halves().second);
  }

  // Along the axis on which a sample spreads most. Equal points stay in the order of their numbers.
  void split(const Part& part) const {
    const int64_t step = (part.last - part.first) / 32 + 1;
    int64_t axis = 0;
    A widest = 0;
    for (int64_t dim = 0; dim < tiles_.dims; ++dim) {
      A low = value(part.first, dim);
      A high = low;
      for (int64_t place = part.first; place < part.last; place += step) {
        low = std::min(low, value(place, dim));
        high = std::max(high, value(place, dim));
      }
      axis = high - low > widest ? dim : axis;
      widest = std::max(widest, high - low);
    }
    for (int64_t place = part.first; place < part.last; ++place) {
      order_[place].first = value(place, axis);
    }
    auto* const order = order_.data();
    std::nth_element(order + part.first, order + part.halves().first.last, order + part.last);
  }

  void fill(const Part& part) const {  // NOLINT(misc-no-recursion)
    if (part.is_leaf()) return fill_leaf(part);
    const auto [left, right] = part.halves();
    fill(left);
    fill(right);
    if (tiles_.boxes == nullptr) return;
    for (int64_t dim = 0; dim < tiles_.dims; ++dim) {
      box(part, dim)[0] = std::min(box(left, dim)[0], box(right, dim)[0]);
      box(part, dim)[1] = std::max(box(left, dim)[1], box(right, dim)[1]);
    }
    const Buffer<int32_t>& least = tiling_.least_ids_;
    least[part.node] = std::min(least[left.node], least[right.node]);
  }

  void fill_leaf(const Part& part) const {
    const int64_t count = part.last - part.first;
    int32_t* const ids = tiling_.ids_.data() + part.tile * kTilePoints;
    for (int64_t i = 0; i < kTilePoints; ++i)
      ids[i] = i < count ? order_[part.first + i].second : -1;
    for (int64_t dim = 0; dim < tiles_.dims; ++dim) {
      A* const values = reinterpret_cast<A*>(tiling_.values_.data()) +
                        (part.tile * tiles_.dims + dim) * kTilePoints;
      for (int64_t i = 0; i < kTilePoints; ++i) {
        values[i] = i < count ? value(part.first + i, dim) : std::numeric_limits<A>::infinity();
      }
      if (tiles_.boxes == nullptr) continue;
      box(part, dim)[0] = *std::min_element(values, values + count);
      box(part, dim)[1] = *std::max_element(values, values + count);
    }
    if (tiles_.boxes != nullptr)
      tiling_.least_ids_[part.node] = *std::min_element(ids, ids + count);
  }

  A* box(const Part& part, int64_t dim) const {
    return reinterpret_cast<A*>(tiling_.boxes_.data()) + (part.node * tiles_.dims + dim) * 2;
  }

  Tiling& tiling_;
  const Tiles& tiles_;
  const A* points_;
  int threads_;
  Buffer<std::pair<A, int32_t>> order_;  // Each point's number, after its coordinate on some axis.
};

Tiling::Tiling(const Clouds& clouds, bool has_trees, const Context& context) : first_tile_{0} {
  const auto* starts = static_cast<const int64_t*>(clouds.starts.data);
  const int64_t count = clouds.starts.size() - 1;
  const int64_t dims = clouds.points.shape[1];
  const DType dtype = clouds.points.dtype;
  for (int64_t cloud = 0; cloud < count; ++cloud) {
    first_tile_.push_back(first_tile_.back() +
                          ceil_div(starts[cloud + 1] - starts[cloud], kTilePoints));
  }
  Allocator& memory = *context.allocator;
  const int64_t nodes = has_trees ? 2 * first_tile_.back() : 0;
  values_ = {memory, first_tile_.back() * kTilePoints * dims * size_of(dtype)};
  ids_ = {memory, first_tile_.back() * kTilePoints};
  boxes_ = {memory, nodes * dims * 2 * size_of(dtype)};
  least_ids_ = {memory, nodes};
  tiles_ = {dtype,          dims,        count,         starts,           first_tile_.data(),
            values_.data(), ids_.data(), boxes_.data(), least_ids_.data()};
  if (dtype == DType::kFloat64) {
    Builder<double>(*this, clouds.points, context).build();
  } else {
    Builder<float>(*this, clouds.points, context).build();
  }
}

}  // namespace rowfold

#include <algorithm>
#include <cmath>
#include <vector>

#include "reference/kernels.h"
#include "reference/values.h"

namespace rowfold::reference {
namespace {

/// The point in `place` of the tiles, from a point given by its coordinates.
template <class F>
double squared_distance(const Tiles& tiles, int64_t place, const F& coordinate) {
  const Values values({const_cast<void*>(tiles.values), kTilePoints}, tiles.dtype);
  double sum = 0;
  for (int64_t dim = 0; dim < tiles.dims; ++dim) {
    const double value = values.get(place / kTilePoints * tiles.dims + dim, place % kTilePoints);
    sum += (value - coordinate(dim)) * (value - coordinate(dim));
  }
  return sum;
}

}  // namespace

void search(const SearchTask& task) {
  const Tiles& tiles = task.tiles;
  const SearchOptions& options = task.options;
  const Values queries({const_cast<void*>(task.queries), tiles.dims}, tiles.dtype);
  const int64_t end = tiles.first_tile[task.cloud + 1] * kTilePoints;
  for (int64_t q = task.first; q < task.last; ++q) {
    std::vector<std::pair<double, int32_t>> near;
    for (int64_t place = tiles.first_tile[task.cloud] * kTilePoints; place < end; ++place) {
      const int32_t id = tiles.ids[place];
      if (id < 0 || (options.skips_self && id == q)) continue;
      const double distance =
          squared_distance(tiles, place, [&](int64_t d) { return queries.get(q, d); });
      if (std::isinf(options.radius) || distance < options.radius * options.radius) {
        near.emplace_back(distance, id);
      }
    }
    std::ranges::sort(near);
    task.counts[q] = std::min<int64_t>(std::ssize(near), options.most);
    for (int64_t i = 0; i < task.counts[q] && task.found != nullptr; ++i) {
      task.found[task.places[q] + i] = near[i].second;
    }
  }
}

void farthest(const FarthestTask& task) {
  const Tiles& tiles = task.tiles;
  const Values values({const_cast<void*>(tiles.values), kTilePoints}, tiles.dtype);
  const int64_t start = tiles.starts[task.cloud];
  const int64_t first_place = tiles.first_tile[task.cloud] * kTilePoints;
  std::vector<double> distances(tiles.starts[task.cloud + 1] - start, INFINITY);
  for (int64_t i = 1; i < task.count; ++i) {
    const int64_t last = first_place + task.chosen[i - 1] - start;
    const auto coordinate = [&](int64_t dim) {
      return values.get(last / kTilePoints * tiles.dims + dim, last % kTilePoints);
    };
    distances[last - first_place] = -1;
    for (int64_t j = 0; j < std::ssize(distances); ++j) {
      distances[j] = std::min(distances[j], squared_distance(tiles, first_place + j, coordinate));
    }
    task.chosen[i] = start + (std::ranges::max_element(distances) - distances.begin());
  }
}

}  // namespace rowfold::reference

#include "core/neighbors.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "core/check.h"
#include "core/formulas/numbers.h"
#include "core/host/tiling.h"
#include "core/kernels.h"
#include "core/runtime/parallel.h"
#include "rowfold/spgemm.h"

namespace rowfold {
namespace {

// In more dimensions, a tree rules out too little to pay for its branches.
constexpr int64_t kMostTreeDims = 8;
constexpr int64_t kTaskQueries = 128;

const int64_t* checked_starts(std::string_view name, const ArrayView& starts, int64_t end) {
  const Check check(name, starts, Device{}, "the kernel's");
  check.dtype(DType::kInt64).ndim(1, 1, "[clouds + 1]").contiguous();
  const auto* first = static_cast<const int64_t*>(starts.data);
  const int64_t* last = first + starts.size();
  if (first == last || *first != 0 || last[-1] != end || !std::is_sorted(first, last)) {
    check.fail("ascend from 0 to " + std::to_string(end), "other values");
  }
  return first;
}

const int64_t* checked(std::string_view name, const Clouds& clouds, DType dtype) {
  const Check points(name, clouds.points, Device{}, "the kernel's");
  points.dtype(dtype == DType::kFloat64 ? dtype : DType::kFloat32)
      .ndim(2, 2, "[N, D]")
      .contiguous();
  if (clouds.points.shape[0] > kMaxNodes)
    points.fail("have under 2^31 rows", shape_text(clouds.points));
  return checked_starts("the starts of the clouds", clouds.starts, clouds.points.shape[0]);
}

class Search {
 public:
  Search(const Clouds& points, const Clouds& queries, const SearchOptions& options,
         const Context& context)
      : options_(options),
        context_(context),
        queries_(queries.points),
        tiling_(points, points.points.shape[1] <= kMostTreeDims, context),
        places_(*context.allocator, queries_.shape[0] + 1),
        counts_(*context.allocator, queries_.shape[0] + 1) {
    const auto* starts = static_cast<const int64_t*>(queries.starts.data);
    const Tiles& tiles = tiling_.tiles();
    for (int64_t cloud = 0; cloud < tiles.clouds; ++cloud) {
      const int64_t size = tiles.starts[cloud + 1] - tiles.starts[cloud];
      const int64_t most = std::min(options.most, size);
      room_ = std::max(room_, std::min(2 * most, size) + kTilePoints + 1);
      std::fill(counts_.data() + starts[cloud], counts_.data() + starts[cloud + 1], most);
      for (int64_t q = starts[cloud]; q < starts[cloud + 1] && most > 0; q += kTaskQueries) {
        tasks_.emplace_back(cloud, q, std::min(q + kTaskQueries, starts[cloud + 1]));
      }
    }
    threads_ = threads_for(queries_.shape[0] * 8192, context.threads);
  }

  Buffer<int64_t> run() {
    // Room for a large cap would be far more than the result, so the neighbours are counted first.
    if (options_.most > kFewNeighbors && std::isfinite(options_.radius)) visit(nullptr);
    const int64_t room = add_up(places_);
    if (room > most_edges()) refuse();
    const Buffer<int32_t> found(*context_.allocator, room + 1);
    visit(found.data());

    const Buffer<int64_t> starts(*context_.allocator, places_.size());
    const int64_t edges = add_up(starts);
    Buffer<int64_t> result(*context_.allocator, 2 * edges);
    const int threads = threads_for(edges * 20, context_.threads);
    parallel_for(queries_.shape[0], threads, [&](int64_t first, int64_t last, int) {
      for (int64_t q = first; q < last; ++q) {
        std::fill_n(result.data() + starts[q], counts_[q], q);
        std::copy_n(found.data() + places_[q], counts_[q], result.data() + edges + starts[q]);
      }
    });
    return result;
  }

 private:
  int64_t most_edges() const { return options_.max_bytes / 20; }

  [[noreturn]] void refuse() const {
    throw ResultTooLarge("the result would have more than " + std::to_string(most_edges()) +
                         " edges, which is all that the memory holds. Ask for fewer neighbours");
  }

  int64_t add_up(const Buffer<int64_t>& starts) const {
    starts[0] = 0;
    std::partial_sum(counts_.data(), counts_.data() + queries_.shape[0], starts.data() + 1);
    return starts[queries_.shape[0]];
  }

  void visit(int32_t* found) const {
    const auto kernel = kernels({}, context_).search;
    const int64_t share = found != nullptr ? SearchTask::kMostTogether * room_ : 0;
    const Buffer<Candidate> workspace(*context_.allocator, threads_ * share);
    std::atomic<int64_t> total = 0;
    parallel_for(std::ssize(tasks_), threads_, [&](int64_t first, int64_t last, int thread) {
      for (int64_t i = first; i < last && total <= most_edges(); ++i) {
        const auto [cloud, begin, end] = tasks_[i];
        kernel({tiling_.tiles(), queries_.data, options_, cloud, begin, end, places_.data(), found,
                counts_.data(), workspace.data() + thread * share, found != nullptr ? room_ : 0});
        total += std::reduce(counts_.data() + begin, counts_.data() + end);
      }
    });
    if (total > most_edges()) refuse();
  }

  const SearchOptions& options_;
  const Context& context_;
  const ArrayView& queries_;
  Tiling tiling_;
  Buffer<int64_t> places_;
  Buffer<int64_t> counts_;
  std::vector<std::tuple<int64_t, int64_t, int64_t>> tasks_;
  int64_t room_ = 0;
  int threads_ = 1;
};

}  // namespace

void keep_nearest(Candidate* candidates, int64_t count, int64_t kept, bool sorted) {
  const auto is_nearer = [](const Candidate& a, const Candidate& b) {
    return std::tie(a.distance, a.id) < std::tie(b.distance, b.id);
  };
  if (count >= kept)
    std::nth_element(candidates, candidates + kept - 1, candidates + count, is_nearer);
  if (sorted) std::sort(candidates, candidates + std::min(count, kept), is_nearer);
}

Buffer<int64_t> search_neighbors(const Clouds& points, const Clouds& queries,
                                 const SearchOptions& options, const Context& context) {
  checked("x", points, points.points.dtype);
  checked("y", queries, points.points.dtype);
  Check("y", queries.points, Device{}).shape({queries.points.shape[0], points.points.shape[1]});
  Check("the starts of the clouds", queries.starts, Device{}).shape({points.starts.size()});
  if (options.most < 0 || !(options.radius >= 0)) {
    throw std::invalid_argument("the radius and the number of neighbours must be at least 0");
  }
  return Search(points, queries, options, context).run();
}

void sample_farthest(const Clouds& points, const ArrayView& chosen_starts, const ArrayView& chosen,
                     const Context& context) {
  const int64_t* starts = checked("x", points, points.points.dtype);
  const Check result("chosen", chosen, Device{}, "the kernel's");
  result.dtype(DType::kInt64).ndim(1, 1, "[M]").contiguous();
  Check("the starts of the samples", chosen_starts, Device{}).shape({points.starts.size()});
  const int64_t* places = checked_starts("the starts of the samples", chosen_starts, chosen.size());
  auto* const out = static_cast<int64_t*>(chosen.data);
  const int64_t clouds = points.starts.size() - 1;
  for (int64_t c = 0; c < clouds; ++c) {
    const int64_t count = places[c + 1] - places[c];
    if (count > starts[c + 1] - starts[c] ||
        (count > 0 && (out[places[c]] < starts[c] || out[places[c]] >= starts[c + 1]))) {
      result.fail("have points of their own clouds", "others in cloud " + std::to_string(c));
    }
  }
  const Tiling tiling(points, false, context);
  const Tiles& tiles = tiling.tiles();
  const int64_t tile_bytes = kTilePoints * size_of(tiles.dtype);
  const Buffer<std::byte> distances(*context.allocator, tiles.first_tile[clouds] * tile_bytes);
  const auto kernel = kernels({}, context).farthest;
  const int threads = threads_for(chosen.size() * 1024, context.threads);
  parallel_for(clouds, threads, [&](int64_t first, int64_t last, int) {
    for (int64_t c = first; c < last; ++c) {
      kernel({tiles, c, out + places[c], places[c + 1] - places[c],
              distances.data() + tiles.first_tile[c] * tile_bytes});
    }
  });
}

}  // namespace rowfold

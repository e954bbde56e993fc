// Searches among points, by trying every one. Coordinates lie [D, N], so that a warp reads whole
// lines. A tie goes to the point that comes first.
#include "cuda/backend.cuh"

namespace rowfold::cuda {
namespace {

constexpr int kFarthestThreads = 512;

template <class A>
ROWFOLD_DEVICE A squared_distance(const PointColumns& x, int64_t i, const PointColumns& y,
                                  int64_t j) {
  const A* a = static_cast<const A*>(x.coordinates) + i;
  const A* b = static_cast<const A*>(y.coordinates) + j;
  A sum = 0;
#pragma unroll 4
  for (int64_t d = 0; d < x.dims; ++d) {
    const A difference = a[d * x.count] - b[d * y.count];
    sum = multiply_add(difference, difference, sum);
  }
  return sum;
}

// One query's neighbours, the nearest first. The whole warp keeps it.
template <class A>
struct Nearest {
  A* distances;
  int64_t* ids;
  int64_t room;
  int64_t size = 0;

  ROWFOLD_DEVICE bool admits(A distance) const {
    return size < room || distance < distances[room - 1];
  }

  // Those that are farther move up by one place, a warp's worth at a time.
  ROWFOLD_DEVICE void insert(A distance, int64_t id, int lane) {
    int64_t place = min(size, room - 1);
    size = place + 1;
    for (int moved = kWarp; moved == kWarp && place > 0; place -= moved) {
      const int64_t from = place - 1 - lane;
      const bool moves = from >= 0 && distances[from] > distance;
      const A kept = moves ? distances[from] : 0;
      const int64_t kept_id = moves ? ids[from] : 0;
      moved = __popc(__ballot_sync(kWholeWarp, moves));
      __syncwarp();
      if (moves) distances[from + 1] = kept;
      if (moves) ids[from + 1] = kept_id;
    }
    __syncwarp();
    if (lane == 0) distances[place] = distance;
    if (lane == 0) ids[place] = id;
    __syncwarp();
  }
};

// A warp takes a query.
template <class A>
__global__ void __launch_bounds__(kBlock, kLeastResidentBlocks)
    search_kernel(const __grid_constant__ DeviceSearch p) {
  const int64_t query = (int64_t{blockIdx.x} * kBlock + threadIdx.x) / kWarp;
  if (query >= p.queries.count) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  const int64_t cloud = count_below(p.queries.starts + 1, p.queries.clouds, query + 1);
  const int64_t first = p.points.starts[cloud];
  const int64_t last = p.points.starts[cloud + 1];
  const int64_t skipped = p.skips_self ? query : -1;
  const bool is_bounded = p.radius != INFINITY;
  const auto bound = static_cast<A>(p.radius * p.radius);
  const auto is_found = [&](int64_t i, A& distance) {
    if (i >= last || i == skipped) return false;
    distance = squared_distance<A>(p.points, i, p.queries, query);
    return !is_bounded || distance < bound;
  };
  A distance = 0;
  if (p.found == nullptr) {
    int64_t count = is_bounded ? 0 : last - first - (skipped >= first && skipped < last ? 1 : 0);
    for (int64_t i = first; is_bounded && i < last && count < p.most; i += kWarp) {
      count += __popc(__ballot_sync(kWholeWarp, is_found(i + lane, distance)));
    }
    if (lane == 0) p.places[query + 1] = min(count, p.most);
    return;
  }
  const int64_t start = p.places[query];
  Nearest<A> nearest{static_cast<A*>(p.distances) + start, p.found + start,
                     p.places[query + 1] - start};
  for (int64_t i = first; i < last && nearest.room > 0; i += kWarp) {
    const bool may_enter = is_found(i + lane, distance) && nearest.admits(distance);
    for (unsigned lanes = __ballot_sync(kWholeWarp, may_enter); lanes != 0; lanes &= lanes - 1) {
      const int other = __ffs(static_cast<int>(lanes)) - 1;
      const A next = __shfl_sync(kWholeWarp, distance, other);
      const bool enters = nearest.admits(next);
      __syncwarp();
      if (enters) nearest.insert(next, i + other, lane);
    }
  }
}

template <class A>
struct Farthest {
  A distance = -1;
  int id = INT32_MAX;

  ROWFOLD_DEVICE void take(A other, int other_id) {
    if (other > distance || (other == distance && other_id < id)) *this = {other, other_id};
  }

  ROWFOLD_DEVICE void share_in_warp() {
    for (int step = kWarp / 2; step > 0; step /= 2) {
      const A other = __shfl_xor_sync(kWholeWarp, distance, step);
      take(other, __shfl_xor_sync(kWholeWarp, id, step));
    }
  }
};

// A block takes a cloud, and a thread always has the same points.
template <class A>
__global__ void __launch_bounds__(kFarthestThreads, kLeastResidentBlocks)
    farthest_kernel(const __grid_constant__ PointColumns points, const int64_t* places,
                    int64_t* chosen, A* distances) {
  constexpr int kWarps = kFarthestThreads / kWarp;
  const int thread = static_cast<int>(threadIdx.x);
  const int64_t first = places[blockIdx.x];
  const int64_t last = places[blockIdx.x + 1];
  int64_t latest = first < last ? chosen[first] : 0;
  for (int64_t next = first + 1; next < last; ++next) {
    Farthest<A> best;
    for (int64_t i = points.starts[blockIdx.x] + thread; i < points.starts[blockIdx.x + 1];
         i += kFarthestThreads) {
      A distance = i == latest ? -1 : squared_distance<A>(points, i, points, latest);
      if (next > first + 1) distance = min(distance, distances[i]);
      distances[i] = distance;
      best.take(distance, static_cast<int>(i));
    }
    best.share_in_warp();
    // Two sets of places, used in turn, spare a second barrier.
    Farthest<A>* const of_warps = shared<Farthest<A>>() + next % 2 * kWarps;
    if (thread % kWarp == 0) of_warps[thread / kWarp] = best;
    __syncthreads();
    best = of_warps[thread % kWarps];
    best.share_in_warp();
    latest = best.id;
    if (thread == 0) chosen[next] = latest;
  }
}

template <class A>
void sample(const PointColumns& points, const int64_t* places, int64_t* chosen,
            const Context& context) {
  const Buffer<A> distances(*context.allocator, points.count);
  const size_t shared_bytes = sizeof(Farthest<A>) * 2 * kFarthestThreads / kWarp;
  launch(farthest_kernel<A>, {dim3(points.clouds), kFarthestThreads, shared_bytes}, context, points,
         places, chosen, distances.data());
}

}  // namespace

void search(const DeviceSearch& problem, const Context& context) {
  const dim3 blocks(ceil_div(problem.queries.count, kBlock / kWarp));
  launch(problem.points.is_double ? search_kernel<double> : search_kernel<float>, {blocks}, context,
         problem);
}

void farthest(const PointColumns& points, const int64_t* places, int64_t* chosen,
              const Context& context) {
  (points.is_double ? sample<double> : sample<float>)(points, places, chosen, context);
}

}  // namespace rowfold::cuda

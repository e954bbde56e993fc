// The backward pass without a sort, after the design of fbgemm-ascend. One lookup becomes each
// row's *owner*, by a compare-and-swap on the row's flag. Owners write their gradients, so nothing
// has to be cleared; the repeats then add theirs; and each row is updated once. Float atomics make
// its last bits vary from run to run.
#include "cuda/embedding/table_row.cuh"
#include "cuda/embedding/update.cuh"

#include "core/formulas/ownership.h"

namespace rowfold::cuda {
namespace {

using ownership::kBlockLookups;
using ownership::kClaimThreads;
using ownership::kNoKey;
using ownership::kSeenSize;

struct Warp {
  static constexpr bool kHasMatch = true;

  static ROWFOLD_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
  static ROWFOLD_DEVICE void sync_block() { __syncthreads(); }
  static ROWFOLD_DEVICE uint32_t ballot(bool holds) { return __ballot_sync(kWholeWarp, holds); }
  static ROWFOLD_DEVICE uint32_t count(uint32_t lanes) { return __popc(lanes); }
  static ROWFOLD_DEVICE uint32_t match(uint32_t key) { return __match_any_sync(kWholeWarp, key); }
  static ROWFOLD_DEVICE uint32_t shuffle(uint32_t value, int lane) {
    return __shfl_sync(kWholeWarp, value, lane);
  }
  static ROWFOLD_DEVICE uint32_t compare_and_swap(uint32_t* at, uint32_t expected, uint32_t value) {
    return atomicCAS(at, expected, value);
  }
  static ROWFOLD_DEVICE uint32_t add(uint32_t* at, uint32_t value) { return atomicAdd(at, value); }
};

struct Owned : RecordedUpdate {
  uint32_t* num_owners;
  uint32_t* owner_positions;  ///< A row's flag becomes one more than its place in this list.
  void* sums;                 ///< A row of `width` for each owner.

  ROWFOLD_DEVICE void enrol(uint32_t place, uint32_t position) const {
    owner_positions[place] = position;
  }

  template <class T>
  ROWFOLD_DEVICE const Slot& slot_of(int64_t position) const {
    return batch.slots[record<T>(position).slot];
  }

  template <class A>
  ROWFOLD_DEVICE A* sum_of(int64_t place) const {
    return static_cast<A*>(sums) + place * width;
  }
};

ROWFOLD_DEVICE int first_lane(unsigned lanes) {
  return __ffs(static_cast<int>(lanes)) - 1;
}

__global__ void __launch_bounds__(kClaimThreads) claim_rows(const __grid_constant__ Owned p) {
  ownership::claim_rows<Warp>(p, p.batch.num_ids, blockIdx.x, shared<uint32_t>());
}

template <class T>
struct WriteOwners {
  Owned p;

  ROWFOLD_DEVICE void operator()(int64_t place, Lane lane, int64_t /*team*/) const {
    if (place >= *p.num_owners) return;
    const uint32_t position = p.owner_positions[place];
    if (lane.index == 0) p.owners[p.keys[position]] = static_cast<uint32_t>(place + 1);
    const RowColumns<T> columns(lane, p.slot_of<T>(position).dim);
    for (; lane.slice < columns.slices(); ++lane.slice) {
      RowSums<T> sum;
      p.add_gradients<1>(1, [&](int /*i*/) { return position; }, columns, lane.slice, sum);
      columns.write(p.sum_of<Acc<T>>(place), sum);
    }
  }
};

// Adds an aligned run to global memory. Hopper does that 16 bytes at a time, which spares the cache
// three visits in four.
template <class A, int N>
ROWFOLD_DEVICE void add_atomically(A* out, const Fragment<A, N>& run) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (std::is_same_v<A, float>) {
    unrolled<N / 4>([&](int i) {
      const float* four = run.at + 4 * i;
      atomicAdd(reinterpret_cast<float4*>(out) + i, float4{four[0], four[1], four[2], four[3]});
    });
  } else
#endif
  {
    unrolled<N>([&](int i) { atomicAdd(out + i, run[i]); });
  }
}

// A team takes as many lookups as it has lanes, and adds up those of one row before it adds them to
// the row's sum: with a whole warp, 32 atomics become one.
template <class T>
struct AddRepeats {
  Owned p;

  ROWFOLD_DEVICE void operator()(int64_t index, const Lane& lane, int64_t /*team*/) const {
    const int lane_in_warp = static_cast<int>(threadIdx.x) % kWarp;
    const int64_t mine = index * lane.team + lane.index;
    uint32_t place = mine < p.batch.num_ids ? p.owners[p.keys[mine]] - 1 : kNoKey;
    if (place != kNoKey && p.owner_positions[place] == mine) place = kNoKey;
    const unsigned same = __match_any_sync(lane.group_mask, place);
    unsigned leaders =
        __ballot_sync(lane.group_mask, place != kNoKey && first_lane(same) == lane_in_warp) &
        lane.group_mask;
    for (; leaders != 0; leaders &= leaders - 1) {
      const int leader = first_lane(leaders);
      add(mine - lane_in_warp, __shfl_sync(lane.group_mask, same, leader),
          __shfl_sync(lane.group_mask, place, leader), lane);
    }
  }

  ROWFOLD_DEVICE void add(int64_t of_lane_0, unsigned lanes, uint32_t place,
                          const Lane& lane) const {
    const auto position_in = [&](unsigned rest) {
      return static_cast<uint32_t>(of_lane_0 + first_lane(rest));
    };
    const int64_t dim = p.slot_of<T>(position_in(lanes)).dim;
    const RowColumns<T> columns(lane, dim);
    for (int slice = 0; slice < columns.slices(); ++slice) {
      RowSums<T> sum;
      for (unsigned rest = lanes; rest != 0; rest &= rest - 1) {
        p.add_gradients<1>(1, [&](int /*i*/) { return position_in(rest); }, columns, slice, sum);
      }
      const int first = (slice * lane.team + lane.index) * kRun<T>;
      // A row of sums is padded to whole runs, and its padding is never read.
      if (first < dim) add_atomically(p.sum_of<Acc<T>>(place) + first, sum);
    }
  }
};

// All the batch's rows in one launch. Only their flags are cleared.
template <class T, bool kPlain>
struct UpdateOwned {
  Owned p;

  ROWFOLD_DEVICE void operator()(int64_t place, const Lane& lane, int64_t /*team*/) const {
    if (place >= *p.num_owners) return;
    const uint32_t position = p.owner_positions[place];
    if (lane.index == 0) p.owners[p.keys[position]] = 0;
    TableRow<T, kPlain> row(p, p.slot_of<T>(position), p.keys[position], lane);
    Acc<T>* sum = p.sum_of<Acc<T>>(place);
    row.update([&](int slice) { return row.columns().read(sum, slice); }, sum);
  }
};

template <class T>
void run(const RecordedUpdate& problem, const Context& context) {
  const int64_t count = problem.batch.num_ids;
  const int64_t most_owners = std::min(count, problem.batch.total_rows);
  const Layout layout = team_layout<T>(problem.batch);
  const Buffer<uint32_t> list(*context.allocator, 1 + most_owners);
  const Buffer<Acc<T>> sums(*context.allocator, most_owners * problem.width);
  const Owned p{problem, list.data(), list.data() + 1, sums.data()};
  fill_bytes(p.num_owners, 1, 0, context);
  launch(claim_rows,
         {dim3(ceil_div(count, kBlockLookups)), kClaimThreads, kSeenSize * sizeof(uint32_t)},
         context, p);
  for_each_team(most_owners, layout, context, WriteOwners<T>{p});
  for_each_team(ceil_div(count, layout.team), layout, context, AddRepeats<T>{p});
  visit_row_build<T>(problem, [&]<bool kPlain>(std::bool_constant<kPlain>, const Layout& of_rows) {
    for_each_team(most_owners, of_rows, context, UpdateOwned<T, kPlain>{p});
  });
}

}  // namespace

int64_t bytes_by_ownership(const RecordedUpdate& p) {
  const int64_t most_owners = std::min(p.batch.num_ids, p.batch.total_rows);
  return 4 * most_owners + p.bytes_of_sums(most_owners) + 2 * kAlignment;
}

void update_by_ownership(const RecordedUpdate& problem, const Context& context) {
  visit_float(problem.dtype, [&]<class T>(T) { run<T>(problem, context); });
}

}  // namespace rowfold::cuda

// The skeleton of every kernel that goes over a plan's edges. A group of lanes owns a light row. A
// block owns a medium row, or a chunk of a heavy one: its groups share the edges, and merge their
// states as a tree. A second launch merges the chunks. Every order is fixed, and nothing is atomic.
#pragma once

#include "cuda/device/threads.cuh"
#include "rowfold/plan.h"

namespace rowfold::cuda {

/// A light row's edges. In place of any other row, `row` is -1.
struct LightRow {
  NodeId row;
  uint32_t first;
  int32_t count;
};

ROWFOLD_DEVICE LightRow light_row(const PlanView& plan, int64_t row) {
  const int64_t first = plan.offsets[row];
  const int64_t count = plan.offsets[row + 1] - first;
  if (count > kGpuLightDegree) return {-1, 0, 0};
  return {static_cast<NodeId>(row), static_cast<uint32_t>(first), static_cast<int32_t>(count)};
}

struct Nothing {
  ROWFOLD_DEVICE void add(const Nothing& /*other*/) {}
};

struct Edge {
  NodeId neighbor;
  uint32_t position;  ///< In the plan.
};

/// Edges whose loads were in flight together. Those from `size` on are repeats, to be ignored.
template <class Loaded, int N>
struct Batch {
  Edge edges[N];
  Loaded loaded[N];
  int size;  ///< It may be above N, or below 0.

  template <class F>
  ROWFOLD_DEVICE void each(const F& f) const {
    unrolled<N>([&](int i) {
      if (i < size) f(i);
    });
  }
};

/// What an operation may leave unsaid. Each thread makes one from (args, lane); it also provides
///   Loaded load(Edge)                        which starts an edge's loads, and
///   void add(Edge, const Loaded&, State&)    which uses them.
struct Operation {
  /// The edges whose loads are in flight together.
  static constexpr int kBatch = 4;
  /// If so it has `add(const Batch&, State&)` instead, which the whole warp calls together.
  static constexpr bool kTakesBatches = false;
  /// A row's running result. It starts as `State{}`, and takes in another through `add`.
  using State = Nothing;
  /// Likewise for a sum over all edges.
  using Totals = Nothing;

  ROWFOLD_DEVICE void open(NodeId /*row*/) {}
  template <class S>
  ROWFOLD_DEVICE void finish(NodeId /*row*/, const S& /*state*/) const {}
  ROWFOLD_DEVICE Nothing totals() const { return {}; }
  ROWFOLD_DEVICE void finish_totals(const Nothing& /*totals*/) const {}
};

struct SweepOptions {
  bool visits_edges = true;
  /// If given, the sweep does nothing unless this flag on the device is set.
  const int* only_if = nullptr;
};

namespace sweeping {

enum class Phase : uint8_t { kEdges, kChunks, kTotals };

/// The totals that one block merges.
inline constexpr int64_t kTotalsFan = 128;

struct Launch {
  PlanView plan;
  LaneMap layout;
  SweepOptions options;
  Phase phase;
  int64_t units;  ///< Of a block's work.
  int64_t first_part;
  void* chunk_states;  ///< [parts, num_chunks, group]
  void* block_totals;  ///< [parts, total_blocks, group]
  int64_t total_blocks;
  int64_t total_step;  ///< Between the totals that are yet to be merged.
  const LightRow* light_rows;
};

/// Leaves the block's result in its first group.
template <class State>
ROWFOLD_DEVICE void merge_groups(State& state, int group_size) {
  if constexpr (!__is_empty(State)) {
    const int thread = static_cast<int>(threadIdx.x);
    for (int half = kBlock / 2; half >= group_size; half /= 2) {
      if (thread >= half && thread < 2 * half) shared<State>()[thread - half] = state;
      __syncthreads();
      if (thread < half) state.add(shared<State>()[thread]);
      __syncthreads();
    }
  }
}

/// Merges the saved states of every `step`-th group from `first` to `last`.
template <class State>
ROWFOLD_DEVICE State merge_saved(const State* saved, int64_t first, int64_t last, int64_t step,
                                 int group_size) {
  const int thread = static_cast<int>(threadIdx.x);
  State state{};
  for (int64_t i = first + divide(thread, group_size) * step; i < last;
       i += divide(kBlock, group_size) * step) {
    state.add(saved[i * group_size + (thread & (group_size - 1))]);
  }
  merge_groups(state, group_size);
  return state;
}

/// The L2 cache is asked for the indices that follow too, since nothing else would bring them
/// early.
ROWFOLD_DEVICE NodeId read_index(const NodeId* place) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  NodeId index = 0;
  asm("ld.global.nc.L2::256B.s32 %0, [%1];" : "=r"(index) : "l"(place));
  return index;
#else
  return __ldg(place);
#endif
}

/// Takes as many batches as `most` edges need.
template <class Op>
ROWFOLD_DEVICE void add_edges(Op& op, const NodeId* neighbors, uint32_t first, int count, int most,
                              typename Op::State& state) {
  constexpr int kBatch = Op::kBatch;
  // Loading the last edge again costs less than a branch between the loads.
  const auto position = [&](int i) { return count > 0 ? first + min(i, count - 1) : 0; };
  NodeId next[kBatch];
  unrolled<kBatch>([&](int i) { next[i] = read_index(neighbors + position(i)); });
#pragma unroll 1
  for (int done = 0; done < most; done += kBatch) {
    Batch<typename Op::Loaded, kBatch> batch;
    batch.size = count - done;
    unrolled<kBatch>([&](int i) { batch.edges[i] = {next[i], position(done + i)}; });
    unrolled<kBatch>([&](int i) { batch.loaded[i] = op.load(batch.edges[i]); });
    unrolled<kBatch>([&](int i) { next[i] = read_index(neighbors + position(done + kBatch + i)); });
    if constexpr (Op::kTakesBatches) {
      op.add(batch, state);
    } else {
      batch.each([&](int i) { op.add(batch.edges[i], batch.loaded[i], state); });
    }
  }
}

/// One group's share of a unit. The tasks come first, so that the long ones start early.
struct Share : LightRow {
  int64_t chunk = -1;

  ROWFOLD_DEVICE Share(const Launch& launch, int64_t unit) : LightRow{-1, 0, 0} {
    const PlanView& plan = launch.plan;
    const int groups = divide(kBlock, launch.layout.group);
    const int group = divide(static_cast<int>(threadIdx.x), launch.layout.group);
    if (unit < plan.num_tasks) {
      const Task task = plan.tasks[unit];
      const auto edges = static_cast<int>(task.edge_end - task.edge_begin);
      const int before = divide(edges * group, groups);
      row = task.row_begin;
      first = static_cast<uint32_t>(task.edge_begin + before);
      count = divide(edges * (group + 1), groups) - before;
      chunk = task.chunk;
      return;
    }
    const int64_t light = (unit - plan.num_tasks) * groups + group;
    if (light >= plan.num_rows) return;
    if (!launch.options.visits_edges) {
      row = static_cast<NodeId>(light);
      return;
    }
    static_cast<LightRow&>(*this) =
        launch.light_rows != nullptr ? launch.light_rows[light] : light_row(plan, light);
  }
};

template <class Op>
ROWFOLD_DEVICE void sweep_rows(const Launch& launch, const typename Op::Args& args) {
  using State = typename Op::State;
  using Totals = typename Op::Totals;
  if (launch.options.only_if != nullptr && *launch.options.only_if == 0) return;
  const PlanView& plan = launch.plan;
  const int group_size = launch.layout.group;
  const bool in_first_group = static_cast<int>(threadIdx.x) < group_size;
  const int64_t part = launch.first_part + blockIdx.y;
  const Lane lane = launch.layout.lane(part);
  Op op(args, lane);
  auto* const chunks = static_cast<State*>(launch.chunk_states);
  auto* const totals = static_cast<Totals*>(launch.block_totals);

  for (int64_t unit = blockIdx.x; unit < launch.units; unit += gridDim.x) {
    State state{};
    NodeId finished = -1;
    if (launch.phase == Phase::kEdges) {
      const Share share(launch, unit);
      const int most = Op::kTakesBatches ? warp_max(share.count) : share.count;
      if (most > 0) {
        op.open(max(share.row, 0));
        add_edges(op, plan.neighbors, share.first, share.count, most, state);
      }
      const bool is_shared = unit < plan.num_tasks;
      if (is_shared) merge_groups(state, group_size);
      if (is_shared && !in_first_group) continue;
      if (share.chunk < 0) {
        finished = share.row;
      } else if constexpr (!__is_empty(State)) {
        chunks[(part * plan.num_chunks + share.chunk) * group_size + threadIdx.x] = state;
      }
    } else if constexpr (!__is_empty(State)) {
      const HeavyRow heavy = plan.heavy_rows[unit];
      state = merge_saved(chunks + part * plan.num_chunks * group_size, heavy.chunk_begin,
                          heavy.chunk_end, 1, group_size);
      if (in_first_group) finished = static_cast<NodeId>(heavy.row);
    }
    if (finished >= 0) op.finish(finished, state);
  }

  if constexpr (!__is_empty(Totals)) {
    Totals* const of_part = totals + part * launch.total_blocks * group_size;
    if (launch.phase == Phase::kEdges) {
      Totals sum = op.totals();
      merge_groups(sum, group_size);
      if (in_first_group) of_part[blockIdx.x * group_size + threadIdx.x] = sum;
    } else if (launch.phase == Phase::kTotals) {
      const int64_t first = blockIdx.x * kTotalsFan * launch.total_step;
      const int64_t last = min(first + kTotalsFan * launch.total_step, launch.total_blocks);
      const Totals sum = merge_saved(of_part, first, last, launch.total_step, group_size);
      if (in_first_group && gridDim.x == 1) op.finish_totals(sum);
      if (in_first_group && gridDim.x > 1) of_part[first * group_size + threadIdx.x] = sum;
    }
  }
}

}  // namespace sweeping

}  // namespace rowfold::cuda

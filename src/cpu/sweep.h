// The skeleton of every kernel that goes over a plan's edges. Threads take tasks as they fall idle.
// A task owns its rows' results; if it is a chunk of a heavy row, it owns a state instead, and the
// row's states are merged afterwards. Every order is fixed, and nothing is atomic.
#pragma once

#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {

/// What an operation needs. All but the first are counts of accumulators.
struct SweepSizes {
  int64_t edge_bytes = 0;  ///< About how much an edge moves, which sets the number of threads.
  int64_t state = 0;       ///< A chunk's partial result.
  int64_t workspace = 0;   ///< For each thread.
  int64_t totals = 0;      ///< Sums over all edges.
  int64_t slab = 0;        ///< What each edge leaves for `finish_slab`.
};

/// What a task may write besides its results. Each array starts on a cache line.
template <class A>
struct TaskMemory {
  A* chunk;      ///< Where a chunk leaves its state. Whole rows have none.
  A* workspace;  ///< Zeros at first, and then whatever the thread's last task left.
  A* totals;     ///< To be added to.
  A* slab;       ///< The share of the task's first edge, which the others' follow.
};

/// What an operation with accumulators of type A may leave unsaid. All threads share one; it also
/// provides
///   SweepSizes sizes(), and
///   void run(const Task&, const TaskMemory<A>&)   which finishes whole rows itself.
template <class A>
struct Operation {
  using Accumulator = A;

  /// Takes the state of a heavy row's next chunk into that of the chunks before it.
  void merge(A* /*state*/, const A* /*later*/) const {}
  /// Writes a heavy row's results.
  void finish(int64_t /*row*/, A* /*state*/) const {}
  /// Takes what a run of the plan's edges has left. Runs come in order, between the tasks.
  void finish_slab(int64_t /*begin*/, int64_t /*end*/, const A* /*slab*/, int /*threads*/) const {}
  void add_totals(A* totals, const A* later, int64_t size) const { add_row(later, totals, size); }
  void finish_totals(const A* /*totals*/) const {}
};

/// Calls f(row, begin, end) for each row of a task, with the part of its edges that the task has.
template <class F>
ROWFOLD_INLINE void for_each_row(const PlanView& plan, const Task& task, const F& f) {
  for (int64_t row = task.row_begin; row < task.row_end; ++row) {
    f(row, max(plan.offsets[row], task.edge_begin), min(plan.offsets[row + 1], task.edge_end));
  }
}

namespace sweeping {

/// Arrays of one size, no two of which share a cache line.
template <class A>
class Arrays {
 public:
  Arrays(const Context& context, int64_t count, int64_t size)
      : stride_(round_up(size, kLineBytes / sizeof(A))), memory_(context, count * stride_) {}

  A* operator[](int64_t i) const { return memory_.data() + i * stride_; }

 private:
  int64_t stride_;
  Scratch<A> memory_;
};

/// Totals are summed by fixed groups of tasks, not by threads, to be reproducible: as many groups
/// as 4 million sums allow, but enough to share out.
inline int64_t count_groups(int64_t tasks, int64_t totals) {
  if (totals == 0) return tasks;
  const int64_t most = max<int64_t>(64, min<int64_t>(1024, (int64_t{4} << 20) / totals));
  return max<int64_t>(1, min(tasks, most));
}

/// A slab stays in the shared cache if it can, but has several tasks for each thread.
inline int64_t count_slab_tasks(int64_t tasks, int64_t edge_bytes, int threads) {
  if (edge_bytes == 0) return tasks;
  return min(tasks, max(int64_t{6} * threads, (int64_t{4} << 20) / (kTaskEdges * edge_bytes)));
}

}  // namespace sweeping

template <class Op>
void sweep(const PlanView& plan, const Op& op, const Context& context) {
  using A = typename Op::Accumulator;
  const SweepSizes sizes = op.sizes();
  const int threads = sweep_threads(plan, sizes.edge_bytes, context);
  const int64_t groups = sweeping::count_groups(plan.num_tasks, sizes.totals);
  const sweeping::Arrays<A> chunks(context, plan.num_chunks, sizes.state);
  // A page apart, or a core's prefetcher would take lines that another is writing.
  const int64_t gap = threads > 1 && sizes.workspace > 0 ? 4096 / sizeof(A) : 0;
  const sweeping::Arrays<A> workspaces(context, threads, sizes.workspace + gap);
  const sweeping::Arrays<A> totals(context, groups, sizes.totals);
  for (int thread = 0; thread < threads; ++thread) zero_row(workspaces[thread], sizes.workspace);

  const int64_t slab_tasks =
      sweeping::count_slab_tasks(plan.num_tasks, sizes.slab * sizeof(A), threads);
  const Scratch<A> slab(context, min(slab_tasks * kTaskEdges, plan.num_edges) * sizes.slab);
  if (plan.num_tasks == 0) zero_row(totals[0], sizes.totals);

  for (int64_t start = 0; start < plan.num_tasks; start += slab_tasks) {
    const int64_t stop = min(start + slab_tasks, plan.num_tasks);
    const int64_t first_edge = plan.tasks[start].edge_begin;
    parallel_for(min(groups, stop - start), threads, [&](int64_t first, int64_t last, int thread) {
      for (int64_t member = start + first; member < start + last; ++member) {
        A* const sums = totals[member % groups];
        if (member < groups) zero_row(sums, sizes.totals);
        for (int64_t i = member; i < stop; i += groups) {
          const Task& task = plan.tasks[i];
          op.run(task, {task.chunk < 0 ? nullptr : chunks[task.chunk], workspaces[thread], sums,
                        slab.data() + (task.edge_begin - first_edge) * sizes.slab});
        }
      }
    });
    if (sizes.slab == 0) continue;
    op.finish_slab(first_edge, plan.tasks[stop - 1].edge_end, slab.data(), threads);
  }

  const int mergers = threads_for(plan.num_chunks * sizes.state * sizeof(A), threads);
  parallel_for(plan.stats.heavy_rows, mergers, [&](int64_t first, int64_t last, int) {
    for (int64_t i = first; i < last; ++i) {
      const auto [row, begin, end] = plan.heavy_rows[i];
      for (int64_t chunk = begin + 1; chunk < end; ++chunk) op.merge(chunks[begin], chunks[chunk]);
      op.finish(row, chunks[begin]);
    }
  });

  if (sizes.totals == 0) return;
  for (int64_t group = 1; group < groups; ++group) {
    op.add_totals(totals[0], totals[group], sizes.totals);
  }
  op.finish_totals(totals[0]);
}

}  // namespace rowfold::ROWFOLD_TARGET

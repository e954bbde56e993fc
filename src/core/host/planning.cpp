// Builds plans on the CPU. Everything here is parallel, linear in the input, and gives the same
// arrays for any number of threads.
#include <algorithm>
#include <atomic>
#include <bit>

#include "core/host/bucket_sort.h"
#include "core/host/edge_parts.h"
#include "core/host/schedule.h"
#include "core/indices.h"
#include "core/planner.h"
#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

// A generous figure for what one edge or node costs, in the bytes that threads_for counts.
constexpr int64_t kBytesPerItem = 128;

int threads_for_items(int64_t items, const Context& context) {
  return threads_for(items * kBytesPerItem, context.threads);
}

// Throws for the first id out of range. It runs only once one is known to exist, so it is serial.
template <class Index>
void report_outside(IndexRole role, Strided<Index> ids, int64_t count, int64_t limit) {
  for (int64_t i = 0; i < count; ++i) {
    if (is_outside(ids[i], limit)) fail_outside(role, i, ids[i], limit);
  }
}

// Turns the counts in values[1..count] into offsets, with values[0] = 0.
void counts_to_offsets(int64_t* values, int64_t count, const Context& context) {
  constexpr int64_t kBlock = 1 << 14;
  const int64_t blocks = (count + kBlock - 1) / kBlock;
  const int threads = threads_for(count * 16, context.threads);
  const Buffer<int64_t> starts(*context.allocator, blocks + 1);
  const auto for_each_block = [&](const auto& body) {
    parallel_for(blocks, threads, [&](int64_t first, int64_t last, int) {
      for (int64_t b = first; b < last; ++b) body(b, b * kBlock, std::min((b + 1) * kBlock, count));
    });
  };
  for_each_block([&](int64_t block, int64_t begin, int64_t end) {
    int64_t sum = 0;
    for (int64_t i = begin; i < end; ++i) sum += values[i + 1];
    starts[block + 1] = sum;
  });
  starts[0] = values[0] = 0;
  for (int64_t block = 0; block < blocks; ++block) starts[block + 1] += starts[block];
  for_each_block([&](int64_t block, int64_t begin, int64_t end) {
    int64_t sum = starts[block];
    for (int64_t i = begin; i < end; ++i) values[i + 1] = sum += values[i + 1];
  });
}

template <class Index>
void place_edges(Strided<Index> cols, Strided<Index> rows, int64_t begin, int64_t end,
                 EdgeId* cursors, const Plan& plan) {
  constexpr int64_t kAhead = 16;
  NodeId* neighbors = plan.neighbors.data();
  EdgeId* edge_ids = plan.edge_ids.data();
  for (int64_t e = begin; e < end; ++e) {
    if (e + 2 * kAhead < end) {
      __builtin_prefetch(cursors + rows[e + 2 * kAhead], 1);
      const EdgeId later = cursors[rows[e + kAhead]];
      __builtin_prefetch(neighbors + later, 1);
      __builtin_prefetch(edge_ids + later, 1);
    }
    const EdgeId position = cursors[rows[e]]++;
    neighbors[position] = static_cast<NodeId>(cols[e]);
    edge_ids[position] = static_cast<EdgeId>(e);
  }
}

// A stable counting sort by row.
template <class Index>
void sort_directly(Strided<Index> cols, Strided<Index> rows, Plan& plan, const Context& context) {
  const int64_t num_rows = plan.view.num_rows;
  const int64_t num_edges = plan.view.num_edges;
  const int threads = threads_for_items(num_edges + num_rows, context);
  // Each part has a counter for every row: keep them all within 16 bytes an edge.
  const auto count =
      static_cast<int>(std::clamp<int64_t>(4 * num_edges / (num_rows + 1), 1, threads));
  const EdgeParts parts(num_edges, count, num_rows, *context.allocator);
  if (!parts.count(cols, rows, plan.view, 0)) {
    report_outside(kSources, cols, num_edges, plan.view.num_cols);
    report_outside(kTargets, rows, num_edges, num_rows);
  }
  int64_t* offsets = plan.offsets.data();
  parallel_for(num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) offsets[row + 1] = parts.total(row);
  });
  counts_to_offsets(offsets, num_rows, context);
  parallel_for(num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) parts.start_at(row, offsets[row]);
  });
  parts.for_each([&](int64_t begin, int64_t end, EdgeId* cursors) {
    place_edges(cols, rows, begin, end, cursors, plan);
  });
}

// Edges that come grouped by row, as a sampler's and a search's do, need no sort. Returns false if
// these do not, or if one is out of range.
template <class Index>
bool copy_grouped(Strided<Index> cols, Strided<Index> rows, Plan& plan, const Context& context) {
  const PlanView& view = plan.view;
  if (view.num_edges == 0) return false;
  for (int64_t e = 0, before = 0; e < view.num_edges; before = rows[e++]) {
    if (rows[e] < before) return false;
  }
  const int64_t last = rows[view.num_edges - 1];
  if (last >= view.num_rows) return false;
  std::atomic<bool> has_bad_id{false};
  const int threads = threads_for_items(view.num_edges, context);
  parallel_for(view.num_edges, threads, [&](int64_t begin, int64_t end, int) {
    bool bad = false;
    int64_t row = begin > 0 ? rows[begin - 1] : -1;
    for (int64_t e = begin; e < end; ++e) {
      while (row < std::min<int64_t>(rows[e], last)) plan.offsets[++row] = e;
      bad |= is_outside(cols[e], view.num_cols);
      plan.neighbors[e] = static_cast<NodeId>(cols[e]);
      plan.edge_ids[e] = static_cast<EdgeId>(e);
    }
    if (bad) has_bad_id = true;
  });
  std::fill(plan.offsets.data() + last + 1, plan.offsets.data() + view.num_rows + 1,
            view.num_edges);
  return !has_bad_id;
}

// Calls body(row, begin, end) for every row, or for every chunk of a heavy one.
template <class F>
void for_each_segment(const PlanView& plan, const Context& context, const F& body) {
  const int threads = threads_for_items(plan.num_edges + plan.num_rows, context);
  parallel_for(plan.num_tasks, threads, [&](int64_t first, int64_t last, int) {
    for (const Task* task = plan.tasks + first; task < plan.tasks + last; ++task) {
      for (NodeId row = task->row_begin; row < task->row_end; ++row) {
        body(row, std::max(plan.offsets[row], task->edge_begin),
             std::min(plan.offsets[row + 1], task->edge_end));
      }
    }
  });
}

template <class Index>
void copy_offsets(Strided<Index> indptr, Plan& plan, int threads) {
  const int64_t num_rows = plan.view.num_rows;
  const int64_t num_edges = plan.view.num_edges;
  check_offset_ends(indptr[0], indptr[num_rows], num_edges);
  std::atomic<bool> goes_back{false};
  plan.offsets[0] = 0;
  parallel_for(num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      if (indptr[row + 1] < indptr[row]) goes_back = true;
      plan.offsets[row + 1] = indptr[row + 1];
    }
  });
  for (int64_t row = 0; goes_back && row < num_rows; ++row) {
    if (indptr[row + 1] < indptr[row]) fail_decreasing(row + 1, indptr[row], indptr[row + 1]);
  }
}

template <class Index>
void copy_neighbors(Strided<Index> indices, Plan& plan, int threads) {
  const PlanView& view = plan.view;
  std::atomic<bool> has_bad_id{false};
  parallel_for(view.num_edges, threads, [&](int64_t begin, int64_t end, int) {
    bool bad = false;
    for (int64_t e = begin; e < end; ++e) {
      bad |= is_outside(indices[e], view.num_cols);
      plan.neighbors[e] = static_cast<NodeId>(indices[e]);
      plan.edge_ids[e] = static_cast<EdgeId>(e);
    }
    if (bad) has_bad_id = true;
  });
  if (has_bad_id) report_outside(kCsrSources, indices, view.num_edges, view.num_cols);
}

// The edges that are loops, as a bit each, and how the others are numbered once they are gone.
class LoopSet {
 public:
  LoopSet(const PlanView& plan, const Context& context)
      : words_(plan.num_edges / 64 + 1),
        bits_(*context.allocator, words_),
        before_(*context.allocator, words_ + 1) {
    std::fill_n(bits_.data(), words_, 0);
    for_each_segment(plan, context, [&](NodeId row, int64_t begin, int64_t end) {
      for (int64_t e = begin; e < end; ++e) {
        if (plan.neighbors[e] != row) continue;
        const EdgeId id = plan.edge_ids[e];
        __atomic_fetch_or(&bits_[id / 64], uint64_t{1} << (id % 64), __ATOMIC_RELAXED);
      }
    });
    for (int64_t word = 0; word < words_; ++word) before_[word + 1] = std::popcount(bits_[word]);
    counts_to_offsets(before_.data(), words_, context);
  }

  int64_t size() const { return before_[words_]; }

  EdgeId renumber(EdgeId id) const {
    const uint64_t earlier = bits_[id / 64] & ((uint64_t{1} << (id % 64)) - 1);
    return static_cast<EdgeId>(id - before_[id / 64] - std::popcount(earlier));
  }

 private:
  int64_t words_;
  Buffer<uint64_t> bits_;
  Buffer<int64_t> before_;
};

Plan plan_edges(const ArrayView& edge_index, int64_t num_src, int64_t num_dst,
                const Context& context) {
  Plan plan(num_dst, num_src, edge_index.shape[1], *context.allocator);
  visit_edges(edge_index, [&](auto sources, auto targets) {
    if (copy_grouped(sources, targets, plan, context)) return;
    if (sort_in_buckets(sources, targets, plan, context)) return;
    sort_directly(sources, targets, plan, context);
  });
  schedule(plan, context);
  return plan;
}

Plan plan_csr(const ArrayView& indptr, const ArrayView& indices, int64_t num_src,
              const Context& context) {
  Plan plan(indptr.shape[0] - 1, num_src, indices.shape[0], *context.allocator);
  const int threads = threads_for((indptr.shape[0] + indices.shape[0]) * 16, context.threads);
  visit_indices(indptr, [&](auto values) { copy_offsets(values, plan, threads); });
  visit_indices(indices, [&](auto values) { copy_neighbors(values, plan, threads); });
  schedule(plan, context);
  return plan;
}

void unplan_edges(const PlanView& plan, const ArrayView& edge_index, const Context& context) {
  const int64_t second = edge_index.strides[0];
  visit_indices(edge_index, [&](auto pairs) {
    for_each_segment(plan, context, [&](NodeId row, int64_t begin, int64_t end) {
      for (int64_t e = begin; e < end; ++e) {
        __builtin_prefetch(&pairs[plan.edge_ids[e + kPlanPadding / 2]], 1);
        auto* pair = &pairs[plan.edge_ids[e]];
        pair[0] = plan.neighbors[e];
        pair[second] = row;
      }
    });
  });
}

Plan plan_self_loops(const PlanView& plan, const Context& context) {
  const LoopSet old_loops(plan, context);
  const int64_t kept = plan.num_edges - old_loops.size();
  const int64_t loops = std::min(plan.num_rows, plan.num_cols);
  check_looped_edges(kept + loops);
  Plan result(plan.num_rows, plan.num_cols, kept + loops, *context.allocator);
  const bool renumber = old_loops.size() > 0;
  const int threads = threads_for((plan.num_edges + plan.num_rows) * 32, context.threads);

  parallel_for(plan.num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      const NodeId* first = plan.neighbors + plan.offsets[row];
      const NodeId* last = plan.neighbors + plan.offsets[row + 1];
      const int64_t dropped = renumber ? std::count(first, last, row) : 0;
      result.offsets[row + 1] = last - first - dropped + (row < loops ? 1 : 0);
    }
  });
  counts_to_offsets(result.offsets.data(), plan.num_rows, context);
  parallel_for(plan.num_rows, threads, [&](int64_t begin, int64_t end, int) {
    int64_t next = result.offsets[begin];
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t e = plan.offsets[row]; e < plan.offsets[row + 1]; ++e) {
        if (plan.neighbors[e] == row) continue;
        const EdgeId id = plan.edge_ids[e];
        result.neighbors[next] = plan.neighbors[e];
        result.edge_ids[next++] = renumber ? old_loops.renumber(id) : id;
      }
      if (row >= loops) continue;
      result.neighbors[next] = static_cast<NodeId>(row);
      result.edge_ids[next++] = static_cast<EdgeId>(kept + row);
    }
  });
  schedule(result, context);
  return result;
}

std::optional<Plan> plan_prefix(const Prefix& prefix, const Context& context) {
  Plan plan(prefix.num_rows, prefix.num_cols, prefix.num_edges, *context.allocator);
  const int threads = threads_for((prefix.num_edges + prefix.num_rows) * 16, context.threads);
  parallel_for(prefix.num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) plan.offsets[row + 1] = prefix.degree(row);
  });
  counts_to_offsets(plan.offsets.data(), prefix.num_rows, context);
  if (plan.offsets[prefix.num_rows] != prefix.num_edges) return std::nullopt;
  std::atomic<bool> has_bad_id{false};
  parallel_for(prefix.num_rows, threads, [&](int64_t begin, int64_t end, int) {
    bool bad = false;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t skipped = prefix.whole.offsets[row] - plan.offsets[row];
      for (int64_t e = plan.offsets[row]; e < plan.offsets[row + 1]; ++e) {
        plan.neighbors[e] = prefix.whole.neighbors[e + skipped];
        plan.edge_ids[e] = prefix.whole.edge_ids[e + skipped];
        bad |= plan.neighbors[e] >= prefix.num_cols;
      }
    }
    if (bad) has_bad_id = true;
  });
  if (has_bad_id) return std::nullopt;
  schedule(plan, context);
  return plan;
}

void degree_powers(const DegreePowers& powers, const Context& context) {
  const int threads = threads_for(powers.plan.num_rows * 64, context.threads);
  parallel_for(powers.plan.num_rows, threads, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) powers.write(row);
  });
}

}  // namespace

const Planner kHostPlanner{plan_edges,   plan_csr,      plan_self_loops,   plan_prefix,
                           unplan_edges, degree_powers, read_batch_on_host};

}  // namespace rowfold

#include "ascend/plan.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ascend/tiling.h"
#include "core/batch.h"

namespace rowfold::ascend {
namespace {

// A cut may move by a fiftieth of a core's share. Two cuts and the rounding of a share then add at
// most 4% and one edge, which is within 5% from 100 edges up.
constexpr int64_t kSlackDivisor = 50;
constexpr int64_t kLeastShare = 100;
// It leaves room for the merges' edges below 2^31.
constexpr int64_t kMaxPlanEdges = 2'000'000'000;
constexpr int64_t kMaxCores = 1024;

struct Edge {
  int32_t source;
  int32_t position;
  float scale;
};

// The rows to be written, in rising order, and the edges of each.
struct Rows {
  std::vector<int32_t> targets;
  std::vector<int64_t> offsets;
  std::vector<Edge> edges;
};

struct Segment {
  int32_t target;
  int64_t begin;
  int64_t end;
};

class Dealer {
 public:
  Dealer(Rows rows, int64_t cores) : rows_(std::move(rows)), num_edges_(std::ssize(rows_.edges)) {
    require(cores >= 1 && cores <= kMaxCores, "cores must be from 1 to 1024", cores);
    hands_.resize(std::clamp<int64_t>(num_edges_ / kLeastShare, 1, cores));
    find_groups();
    cut();
    deal();
  }

  Plan plan() const {
    Plan plan{.cores = std::ssize(hands_)};
    int32_t segments = 0;
    int32_t edges = 0;
    for (const auto& hand : hands_) {
      for (const auto& stage : hand) {
        plan.stages.push_back(segments);
        for (const auto& [target, begin, end] : stage) {
          plan.segments.insert(plan.segments.end(), {edges, target});
          ++segments;
          for (int64_t i = begin; i < end; ++i, ++edges) {
            const auto [source, position, scale] = rows_.edges[i];
            plan.edges.insert(plan.edges.end(), {source, position, std::bit_cast<int32_t>(scale)});
          }
        }
      }
      plan.stages.push_back(segments);
    }
    plan.segments.insert(plan.segments.end(), {edges, 0});
    // A framework may skip an operator that has an empty input.
    if (edges == 0) plan.edges.resize(kEdgeColumns);
    return plan;
  }

 private:
  void find_groups() {
    const auto& targets = rows_.targets;
    for (size_t i = 0; i <= targets.size(); ++i) {
      if (i == 0 || i == targets.size() || targets[i] / kGroupRows != targets[i - 1] / kGroupRows) {
        group_rows_.push_back(static_cast<int64_t>(i));
        group_edges_.push_back(rows_.offsets[i]);
      }
    }
  }

  void cut() {
    const int64_t cores = std::ssize(hands_);
    const int64_t slack = num_edges_ / cores / kSlackDivisor;
    for (int64_t core = 0; core <= cores; ++core) {
      const int64_t even = num_edges_ * core / cores;
      const auto after = std::lower_bound(group_edges_.begin(), group_edges_.end(), even);
      const bool goes_back = *after != even && even - after[-1] < *after - even;
      const int64_t nearest = goes_back ? after[-1] : *after;
      cuts_.push_back(std::abs(nearest - even) <= slack ? nearest : even);
    }
  }

  int64_t core_of(int64_t edge) const {
    return std::upper_bound(cuts_.begin(), cuts_.end(), edge) - cuts_.begin() - 1;
  }

  void deal() {
    const int64_t groups = std::ssize(group_rows_) - 1;
    std::vector<int64_t> empty_groups;
    for (int64_t group = 0; group < groups; ++group) {
      if (group_edges_[group] == group_edges_[group + 1]) {
        empty_groups.push_back(group);
      } else if (const int64_t owner = core_of(group_edges_[group]);
                 group_edges_[group + 1] <= cuts_[owner + 1]) {
        give(group, owner);
      } else {
        share(group, owner);
      }
    }
    // Writing zeros is work too: nearly all that there is in a star.
    for (size_t i = 0; i < empty_groups.size(); ++i) {
      give(empty_groups[i], static_cast<int64_t>(i * hands_.size() / empty_groups.size()));
    }
  }

  void give(int64_t group, int64_t core) {
    for (int64_t i = group_rows_[group]; i < group_rows_[group + 1]; ++i) {
      hands_[core][kWholeRows].push_back(
          {rows_.targets[i], rows_.offsets[i], rows_.offsets[i + 1]});
    }
  }

  // A merge is a segment like any other, whose edges come from the row's pieces.
  void share(int64_t group, int64_t owner) {
    for (int64_t i = group_rows_[group]; i < group_rows_[group + 1]; ++i) {
      const int64_t first_merged = std::ssize(rows_.edges);
      for (int64_t begin = rows_.offsets[i]; begin < rows_.offsets[i + 1];) {
        const int64_t core = core_of(begin);
        const int64_t end = std::min(rows_.offsets[i + 1], cuts_[core + 1]);
        hands_[core][kPieces].push_back({pieces_, begin, end});
        rows_.edges.push_back({pieces_++, 0, 1});
        begin = end;
      }
      hands_[owner][kMerges].push_back({rows_.targets[i], first_merged, std::ssize(rows_.edges)});
    }
  }

  Rows rows_;
  int64_t num_edges_;
  // Where each group begins, and where the last ends.
  std::vector<int64_t> group_rows_;
  std::vector<int64_t> group_edges_;
  std::vector<int64_t> cuts_;
  std::vector<std::array<std::vector<Segment>, kStageColumns - 1>> hands_;
  int32_t pieces_ = 0;
};

void check_size(Device device, int64_t edges) {
  if (device != Device{}) throw std::invalid_argument("a plan for an NPU is made on the CPU");
  require(edges <= kMaxPlanEdges, "a plan for an NPU holds at most 2e9 edges or ids", edges);
}

}  // namespace

Plan plan_spmm(const Graph& graph, Reduce reduce, bool transposed, int64_t cores) {
  check_size(graph.device(), graph.num_edges());
  if (selects(reduce)) {
    throw std::invalid_argument("on an NPU, reduce must be sum, mean or gcn");
  }
  const bool is_gcn = reduce == Reduce::kGcn;
  require(
      !is_gcn || graph.num_src() == graph.num_dst(),
      "reduce='gcn' needs as many sources as its " + std::to_string(graph.num_dst()) + " targets",
      graph.num_src());
  const auto* by_degree = static_cast<const float*>(graph.degree_scale(
      is_gcn ? Graph::Scale::kInverseSqrt : Graph::Scale::kInverse, DType::kFloat32));
  const PlanView& view = transposed ? graph.by_source() : graph.by_target();

  Rows rows{.offsets = {view.offsets, view.offsets + view.num_rows + 1}};
  for (NodeId row = 0; row < view.num_rows; ++row) {
    rows.targets.push_back(row);
    for (int64_t i = view.offsets[row]; i < view.offsets[row + 1]; ++i) {
      const NodeId other = view.neighbors[i];
      float scale = 1;
      if (reduce == Reduce::kMean) scale = by_degree[transposed ? other : row];
      if (is_gcn) scale = by_degree[row] * by_degree[other];
      rows.edges.push_back({other, static_cast<int32_t>(view.edge_ids[i]), scale});
    }
  }
  return Dealer(std::move(rows), cores).plan();
}

std::vector<int32_t> plan_weight_gradient(const Graph& graph, Reduce reduce) {
  check_size(graph.device(), graph.num_edges());
  if (reduce != Reduce::kSum && reduce != Reduce::kMean) {
    throw std::invalid_argument("on an NPU, edges have weights only in a sum or mean");
  }
  const auto* inverse =
      static_cast<const float*>(graph.degree_scale(Graph::Scale::kInverse, DType::kFloat32));
  const PlanView& view = graph.by_target();
  std::vector<int32_t> edges(graph.num_edges() * kEdgeColumns);
  for (NodeId row = 0; row < view.num_rows; ++row) {
    for (int64_t i = view.offsets[row]; i < view.offsets[row + 1]; ++i) {
      int32_t* const edge = &edges[int64_t{view.edge_ids[i]} * kEdgeColumns];
      edge[kSource] = view.neighbors[i];
      edge[kEdgeTarget] = row;
      edge[kScale] = std::bit_cast<int32_t>(reduce == Reduce::kMean ? inverse[row] : 1.0f);
    }
  }
  return edges;
}

Plan plan_update(const Batch& batch, int64_t table, int64_t cores, int64_t frozen_row) {
  const BatchView& view = batch.plan().view;
  check_size(batch.plan().device, view.num_ids);
  require(table >= 0 && table < view.num_tables,
          "table must lie in [0, " + std::to_string(view.num_tables) + ")", table);
  require(batch.out_size() <= INT32_MAX, "on an NPU, grad_out must have fewer than 2^31 elements",
          batch.out_size());

  Rows rows;
  view.for_each_bag(0, view.num_ids, [&](const Slot& slot, int64_t bag, int64_t i, int64_t end) {
    for (; slot.table == table && i < end; ++i) {
      if (view.ids[i] == frozen_row) continue;
      rows.edges.push_back({static_cast<int32_t>(view.out_offset(slot, bag, i)),
                            static_cast<int32_t>(i), 1 / static_cast<float>(view.divisor(bag))});
    }
  });
  std::sort(rows.edges.begin(), rows.edges.end(), [&](const Edge& a, const Edge& b) {
    return std::pair(view.ids[a.position], a.position) <
           std::pair(view.ids[b.position], b.position);
  });
  for (int64_t i = 0; i < std::ssize(rows.edges); ++i) {
    const NodeId id = view.ids[rows.edges[i].position];
    if (i > 0 && id == rows.targets.back()) continue;
    rows.targets.push_back(id);
    rows.offsets.push_back(i);
  }
  rows.offsets.push_back(std::ssize(rows.edges));
  return Dealer(std::move(rows), cores).plan();
}

}  // namespace rowfold::ascend

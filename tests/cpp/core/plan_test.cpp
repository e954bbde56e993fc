// What kernels may assume of a plan, however it was made.
#include "rowfold/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>

#include "core/host/bucket_sort.h"
#include "support/caches.h"
#include "support/errors.h"
#include "support/graphs.h"
#include "support/target.h"

namespace rowfold::test {
namespace {

Context with_threads(int threads) {
  return {threads, cpu_target("reference").context.allocator};
}

int64_t degree_of(const PlanView& plan, int64_t row) {
  return plan.offsets[row + 1] - plan.offsets[row];
}

void check_edges(const PlanView& plan, const EdgeList& list) {
  ASSERT_EQ(plan.num_rows, list.num_dst);
  ASSERT_EQ(plan.num_cols, list.num_src);
  ASSERT_EQ(plan.num_edges, list.size());
  std::vector<std::vector<EdgeId>> rows(list.num_dst);
  for (EdgeId id = 0; id < list.size(); ++id) rows[list.edges[id].target].push_back(id);
  int64_t e = 0;
  for (int64_t row = 0; row < plan.num_rows; ++row) {
    ASSERT_EQ(plan.offsets[row], e) << "row " << row;
    for (const EdgeId id : rows[row]) {
      ASSERT_EQ(plan.edge_ids[e], id) << "row " << row;
      ASSERT_EQ(plan.neighbors[e++], list.edges[id].source) << "row " << row;
    }
  }
  ASSERT_EQ(plan.offsets[plan.num_rows], e);
}

void check_layout(const PlanView& plan) {
  for (const void* array : std::initializer_list<const void*>{
           plan.offsets, plan.neighbors, plan.edge_ids, plan.tasks, plan.heavy_rows}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array) % kAlignment, 0);
  }
  EXPECT_EQ(std::count(plan.neighbors + plan.num_edges,
                       plan.neighbors + plan.num_edges + kPlanPadding, 0),
            kPlanPadding);
  EXPECT_EQ(
      std::count(plan.edge_ids + plan.num_edges, plan.edge_ids + plan.num_edges + kPlanPadding, 0),
      kPlanPadding);
}

// Tasks follow one another without gap or overlap, so each edge and each row is covered once.
void check_tasks(const PlanView& plan) {
  int64_t row = 0;
  int64_t edge = 0;
  int64_t chunk = 0;
  for (const Task& task : std::span(plan.tasks, plan.num_tasks)) {
    ASSERT_EQ(task.row_begin, row);
    ASSERT_EQ(task.edge_begin, edge);
    ASSERT_GT(task.row_end, task.row_begin);
    ASSERT_LE(task.edge_end - task.edge_begin, kTaskEdges);
    ASSERT_LE(task.row_end - task.row_begin, kTaskEdges);
    const bool heavy = degree_of(plan, row) > kTaskEdges;
    ASSERT_EQ(task.chunk, heavy ? chunk++ : -1);
    for (int64_t shared = row; task.row_end > row + 1 && shared < task.row_end; ++shared) {
      ASSERT_LE(degree_of(plan, shared), kLightDegree) << "row " << shared << " shares a task";
    }
    edge = task.edge_end;
    if (heavy && edge < plan.offsets[row + 1]) continue;
    row = task.row_end;
    ASSERT_EQ(edge, plan.offsets[row]);
  }
  EXPECT_EQ(row, plan.num_rows);
  EXPECT_EQ(chunk, plan.num_chunks);
}

void check_tiers(const PlanView& plan) {
  DegreeStats stats;
  for (int64_t row = 0; row < plan.num_rows; ++row) {
    const int64_t degree = degree_of(plan, row);
    stats.max_degree = std::max(stats.max_degree, degree);
    stats.empty_rows += degree == 0 ? 1 : 0;
    stats.light_rows += degree > 0 && degree <= kLightDegree ? 1 : 0;
    stats.medium_rows += degree > kLightDegree && degree <= kTaskEdges ? 1 : 0;
    stats.heavy_rows += degree > kTaskEdges ? 1 : 0;
  }
  EXPECT_EQ(plan.stats.max_degree, stats.max_degree);
  EXPECT_EQ(plan.stats.empty_rows, stats.empty_rows);
  EXPECT_EQ(plan.stats.light_rows, stats.light_rows);
  EXPECT_EQ(plan.stats.medium_rows, stats.medium_rows);
  ASSERT_EQ(plan.stats.heavy_rows, stats.heavy_rows);

  const std::span heavy_rows(plan.heavy_rows, stats.heavy_rows);
  auto heavy = heavy_rows.begin();
  for (const Task& task : std::span(plan.tasks, plan.num_tasks)) {
    if (task.chunk < 0) continue;
    ASSERT_TRUE(heavy != heavy_rows.end());
    ASSERT_EQ(heavy->row, task.row_begin);
    ASSERT_EQ(task.chunk == heavy->chunk_begin, task.edge_begin == plan.offsets[heavy->row]);
    if (task.chunk + 1 == heavy->chunk_end) ++heavy;
  }
  EXPECT_TRUE(heavy == heavy_rows.end());
}

void check_plan(const PlanView& plan, const EdgeList& list) {
  SCOPED_TRACE(list.name);
  ASSERT_NO_FATAL_FAILURE(check_edges(plan, list));
  check_layout(plan);
  check_tasks(plan);
  check_tiers(plan);
}

EdgeList with_self_loops(EdgeList list) {
  std::erase_if(list.edges, [](const Edge& edge) { return edge.source == edge.target; });
  for (int64_t node = 0; node < std::min(list.num_src, list.num_dst); ++node) {
    list.edges.push_back({node, node});
  }
  return list;
}

// Large enough for every stage of planning to use threads, with heavy rows far apart.
EdgeList large_graph() {
  EdgeList list = random_graph(140'000, 150'000, 200'000);
  for (int64_t e = 0; e < list.size(); e += 10) {
    list.edges[e].target = e % 70 * 2000;
    if (e % 1000 == 0) list.edges[e].source = list.edges[e].target;
  }
  return list;
}

std::vector<EdgeList> all_graphs() {
  std::vector<EdgeList> all = corner_graphs();
  all.insert(all.end(), {tiered_graph(), random_graph(30, 20, 5000), star_graph(5000),
                         EdgeList{1, 5000, {}, "empty rows"}, large_graph()});
  return all;
}

TEST(Plan, FromEdges) {
  for (const EdgeList& list : all_graphs()) {
    for (const DType dtype : {DType::kInt32, DType::kInt64}) {
      const Graph graph = Graph::from_edges(list.edge_index(dtype).view(), list.num_src,
                                            list.num_dst, with_threads(3));
      check_plan(graph.by_target(), list);
    }
  }
}

TEST(Plan, FromEdgesThatAreGroupedAlready) {
  for (EdgeList list : all_graphs()) {
    std::ranges::stable_sort(list.edges, {}, &Edge::target);
    check_plan(list.plan(with_threads(3)).by_target(), list);
  }
  EdgeList list = random_graph(500, 500, 200'000);
  std::ranges::stable_sort(list.edges, {}, &Edge::target);
  check_plan(list.plan(with_threads(3)).by_target(), list);
  list.edges.back().target = 500;
  EXPECT_TRUE(throws<std::out_of_range>("edge_index[1, 199999]", [&] { list.plan(); }));
}

bool takes_buckets(const EdgeList& list) {
  const Context context = with_threads(3);
  Plan plan(list.num_dst, list.num_src, list.size(), *context.allocator);
  bool taken = false;
  visit_edges(list.edge_index().view(), [&](auto sources, auto targets) {
    taken = sort_in_buckets(sources, targets, plan, context);
  });
  return taken;
}

TEST(Plan, InBuckets) {
  const PretendedCaches none({0, 0});
  const Context context = with_threads(3);
  // Buckets of one row and of several, a last one that is empty or short, and three threads.
  for (const EdgeList& list :
       {random_graph(30, 20, 5000), random_graph(1023, 1024, 900), random_graph(4096, 4097, 9000),
        random_graph(70'000, 3000, 400'000)}) {
    ASSERT_TRUE(takes_buckets(list) && takes_buckets(list.reversed())) << list.name;
    const Graph graph = list.plan(context);
    check_plan(graph.by_target(), list);
    check_plan(graph.by_source(context), list.reversed());
  }
  for (const EdgeList& list : all_graphs()) check_plan(list.plan(context).by_target(), list);
}

TEST(Plan, BucketsAreForScatteredEdgesThatOutgrowTheCache) {
  const PretendedCaches small({1 << 10, 8 << 10});
  const EdgeList scattered = random_graph(500, 500, 2000);
  EXPECT_TRUE(takes_buckets(scattered));
  EXPECT_FALSE(takes_buckets(random_graph(500, 500, 1000)));
  EdgeList sorted = scattered;
  std::ranges::sort(sorted.edges, {}, &Edge::target);
  EXPECT_FALSE(takes_buckets(sorted));
  EdgeList crowded = scattered;
  for (int64_t e = 0; e < crowded.size(); e += 4) crowded.edges[e].target = 7;
  EXPECT_FALSE(takes_buckets(crowded));
}

TEST(Plan, AnIdOutOfRangeIsNamedWhereBucketsWouldServe) {
  const PretendedCaches none({0, 0});
  EdgeList list = random_graph(500, 500, 2000);
  list.edges[0].target = INT64_MIN;
  EXPECT_TRUE(throws<std::out_of_range>("edge_index[1, 0]", [&] { list.plan(); }));
}

TEST(Plan, FromCsr) {
  for (EdgeList& list : all_graphs()) {
    std::stable_sort(list.edges.begin(), list.edges.end(),
                     [](const Edge& a, const Edge& b) { return a.target < b.target; });
    std::vector<int64_t> indptr(list.num_dst + 1);
    std::vector<int32_t> indices;
    for (const Edge& edge : list.edges) {
      ++indptr[edge.target + 1];
      indices.push_back(static_cast<int32_t>(edge.source));
    }
    std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
    const Graph graph =
        Graph::from_csr(ArrayView::contiguous(indptr.data(), DType::kInt64, {list.num_dst + 1}),
                        ArrayView::contiguous(indices.data(), DType::kInt32, {list.size()}),
                        list.num_src, with_threads(3));
    check_plan(graph.by_target(), list);
  }
}

TEST(Plan, Transpose) {
  const Context context = with_threads(3);
  for (const EdgeList& list : all_graphs()) {
    check_plan(list.plan(context).by_source(context), list.reversed());
  }
}

TEST(Plan, SelfLoops) {
  const Context context = with_threads(3);
  for (const EdgeList& list : all_graphs()) {
    const Graph graph = list.plan(context);
    check_plan(graph.with_self_loops(context).by_target(), with_self_loops(list));
    check_plan(graph.reversed().with_self_loops(context).by_target(context),
               with_self_loops(list.reversed()));
  }
}

TEST(Plan, UsesThePoolsAlignmentByDefault) {
  for (const EdgeList& list : {tiered_graph(), large_graph()})
    check_layout(list.plan().by_target());
}

template <class T>
bool same_array(const T* a, const T* b, int64_t size) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::memcmp(a, b, size * sizeof(T)) == 0;
}

TEST(Plan, IsTheSameForAnyThreadCount) {
  const EdgeList list = large_graph();
  const Graph serial = list.plan(with_threads(1));
  const PlanView& expected = serial.by_target();
  for (const int threads : {2, 3, 7}) {
    SCOPED_TRACE(threads);
    const Graph graph = list.plan(with_threads(threads));
    const PlanView& plan = graph.by_target();
    ASSERT_EQ(plan.num_tasks, expected.num_tasks);
    ASSERT_EQ(plan.stats.heavy_rows, expected.stats.heavy_rows);
    EXPECT_TRUE(same_array(plan.offsets, expected.offsets, plan.num_rows + 1));
    EXPECT_TRUE(same_array(plan.neighbors, expected.neighbors, plan.num_edges));
    EXPECT_TRUE(same_array(plan.edge_ids, expected.edge_ids, plan.num_edges));
    EXPECT_TRUE(same_array(plan.tasks, expected.tasks, plan.num_tasks));
    EXPECT_TRUE(same_array(plan.heavy_rows, expected.heavy_rows, plan.stats.heavy_rows));
    EXPECT_EQ(plan.stats.scatter, expected.stats.scatter);
  }
}

TEST(Plan, CutsAStarIntoEvenChunks) {
  const Graph graph = star_graph(64 * kTaskEdges + 1).plan();
  const PlanView& plan = graph.by_target();
  ASSERT_EQ(plan.num_tasks, 65);
  for (const Task& task : std::span(plan.tasks, plan.num_tasks)) {
    EXPECT_NEAR(task.edge_end - task.edge_begin, plan.num_edges / 65.0, 1);
  }
}

TEST(Plan, BatchesLightRows) {
  const Graph graph = graph_with_degrees(10, std::vector<int64_t>(10 * kTaskEdges, 3)).plan();
  EXPECT_EQ(graph.by_target().num_tasks, 40);  // A row counts as one more edge.
}

TEST(Plan, ScatterTellsABandFromARandomGraph) {
  EdgeList list = random_graph(50'000, 5'000, 100'000);
  EXPECT_GT(list.plan().by_target().stats.scatter, 0.9);
  for (Edge& edge : list.edges) edge.source = edge.target + edge.source % 20;
  EXPECT_LT(list.plan().by_target().stats.scatter, 0.1);
}

// The kernels' tests rely on this.
TEST(Plan, TieredGraphHasEveryTierBothWays) {
  for (const bool small : {false, true}) {
    const Graph graph = tiered_graph(small).plan();
    for (const DegreeStats& stats : {graph.by_target().stats, graph.by_source().stats}) {
      EXPECT_GT(std::min({stats.empty_rows, stats.light_rows, stats.medium_rows, stats.heavy_rows}),
                0);
    }
  }
}

}  // namespace
}  // namespace rowfold::test

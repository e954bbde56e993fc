#include "draws.h"
#include "support.h"
#include "support/errors.h"
#include "support/graphs.h"
#include "support/random.h"
#include "support/target.h"

namespace rowfold::test {
namespace {

struct Product {
  int64_t width = 3;
  Reduce reduce = Reduce::kSum;
  bool weighted = false;
  bool transposed = false;
  Route route = Route::kLaunch;
  DType dtype = DType::kFloat32;
};

/// For each core, as the emulator counted.
struct Traffic {
  std::vector<int64_t> gathered;
  std::vector<int64_t> written;
};

Traffic check(const EdgeList& edges, const Product& p) {
  SCOPED_TRACE(testing::Message() << edges.name << ", width " << p.width << ", reduce "
                                  << int(p.reduce) << ", weighted " << p.weighted << ", transposed "
                                  << p.transposed << ", dtype " << int(p.dtype));
  Random random(1);
  // Exact in float32, however long the row, unless a mean or GCN's rule scales them.
  const auto any = [&] { return random.coarse(); };
  const Graph graph = edges.plan();
  const Graph directed = p.transposed ? graph.reversed() : graph;
  const Array x = Array(p.dtype, {directed.num_src(), p.width}).fill(any);
  const Array weight = p.weighted ? Array(DType::kFloat32, {edges.size()}).fill(any) : Array();
  const Array expected(p.dtype, {directed.num_dst(), p.width});
  cpu_target("reference").activate();
  aggregate(graph, {p.reduce, x.view(), weight.view(), expected.view(), {}, p.transposed});
  if (expected.size() == 0) return {};

  const Array actual = expected.blank();
  const UploadedPlan plan(ascend::plan_spmm(graph, p.reduce, p.transposed, chip().vector_cores));
  const npu::Memory x_memory = upload(x), weights = upload(weight), out = upload(actual);
  if (p.route == Route::kLaunch) {
    const npu::Memory workspace(ascend::workspace_bytes(plan.cores, p.width));
    ascend::launch_spmm(chip(),
                        {plan.view(), p.width, x_memory.data(), weights.data(), out.data(),
                         workspace.data(), p.dtype == DType::kFloat16},
                        nullptr);
  } else {
    EXPECT_TRUE(run_operator("RowfoldSpmm", plan,
                             {{"x", operand(x_memory, x)},
                              {"edge_weight", {weights.data(), {edges.size()}}},
                              {"out", operand(out, actual)}},
                             {{"rows", directed.num_dst()}}));
  }
  download(out, actual);
  const double noise = p.reduce == Reduce::kSum ? 0 : summation_noise(DType::kFloat32);
  EXPECT_TRUE(is_close(actual, expected, noise));
  return {x_memory.bytes_loaded(), out.bytes_stored()};
}

/// Target i has about 1 / (i + 1) of the largest degree, in no order.
EdgeList power_law_graph(int64_t nodes, int64_t largest) {
  std::vector<int64_t> degrees(nodes);
  Random random(3);
  for (int64_t i = 0; i < nodes; ++i) {
    degrees[i] = 1 + largest / (i + 1);
    std::swap(degrees[i], degrees[random.below(i + 1)]);
  }
  return graph_with_degrees(nodes, degrees);
}

using Spmm = OnEmulator;

TEST_F(Spmm, EveryReductionInBothDirections) {
  std::vector<EdgeList> graphs = corner_graphs();
  graphs.insert(graphs.end(), {random_graph(70, 90, 900), star_graph(700), tiered_graph(true)});
  for (const EdgeList& edges : graphs) {
    for (const bool transposed : {false, true}) {
      for (const bool weighted : {false, true}) {
        check(edges, {3, Reduce::kSum, weighted, transposed});
        check(edges, {3, Reduce::kMean, weighted, transposed});
      }
      if (edges.num_src == edges.num_dst) check(edges, {3, Reduce::kGcn, false, transposed});
    }
  }
}

TEST_F(Spmm, AnyWidth) {
  // Round a block, a cache line and a tile of 248, and several tiles.
  for (const int64_t width : {1, 7, 8, 9, 16, 17, 100, 247, 248, 249, 602}) {
    check(power_law_graph(60, 150), {width, Reduce::kMean, true});
  }
}

TEST_F(Spmm, Float16AtAnyWidth) {
  // Round a block of each dtype, and a tile of 208.
  for (const int64_t width : {1, 7, 8, 9, 15, 16, 17, 207, 208, 209, 602}) {
    check(power_law_graph(70, 150),
          {.width = width, .reduce = Reduce::kMean, .weighted = true, .dtype = DType::kFloat16});
  }
}

TEST_F(Spmm, Float16IsSummedAndWeightedInFloat32) {
  // In float16, a sum of ones stops at 2,048, and this weight is 1.
  const EdgeList edges = star_graph(4000);
  const UploadedPlan plan(ascend::plan_spmm(edges.plan(), Reduce::kSum, false, 5));
  const npu::Memory x = upload(Array(DType::kFloat16, {edges.num_src, 1}).fill([] { return 1; }));
  const npu::Memory weights(std::vector<float>(4000, 1 + 0x1p-11f));
  const Array actual(DType::kFloat16, {edges.num_dst, 1});
  const npu::Memory out = upload(actual), workspace(ascend::workspace_bytes(plan.cores, 1));
  ascend::launch_spmm(
      chip(), {plan.view(), 1, x.data(), weights.data(), out.data(), workspace.data(), true},
      nullptr);
  download(out, actual);
  EXPECT_EQ(actual.get(edges.edges[0].target), 4002);
}

TEST_F(Spmm, OnlyAFloat16ResultCanOverflow) {
  // The cores' pieces reach 13 million, with either sign.
  const EdgeList edges = star_graph(1000);
  const UploadedPlan plan(ascend::plan_spmm(edges.plan(), Reduce::kSum, false, 5));
  const npu::Memory x =
      upload(Array(DType::kFloat16, {edges.num_src, 1}).fill([] { return 0x1p15; }));
  const auto sum = [&](int positive) {
    std::vector<float> signs(1000, -2);
    std::fill_n(signs.begin(), positive, 2);
    const Array actual(DType::kFloat16, {edges.num_dst, 1});
    const npu::Memory weights(signs), out = upload(actual);
    const npu::Memory workspace(ascend::workspace_bytes(plan.cores, 1));
    ascend::launch_spmm(
        chip(), {plan.view(), 1, x.data(), weights.data(), out.data(), workspace.data(), true},
        nullptr);
    download(out, actual);
    return actual.get(edges.edges[0].target);
  };
  EXPECT_EQ(sum(500), 0);
  EXPECT_EQ(sum(501), INFINITY);
}

TEST_F(Spmm, RandomChipsGraphsAndWidths) {
  for_each_seed(200, [](Dice& dice) {
    const DType dtype = dice.pick({DType::kFloat32, DType::kFloat16});
    const int64_t tile = ascend::spmm_tiling(chip(), 1, false, dtype == DType::kFloat16).tile_size;
    const Reduce reduce = dice.pick({Reduce::kSum, Reduce::kMean, Reduce::kGcn});
    const Product p{.width = dice.around({1, 8, 16, tile / 2, tile, 2 * tile}),
                    .reduce = reduce,
                    .weighted = reduce != Reduce::kGcn && dice.flip(),
                    .transposed = dice.flip(),
                    .route = dice.pick({Route::kLaunch, Route::kOperator}),
                    .dtype = dtype};
    const std::vector<int64_t> degrees = dice.degrees(tile, p.width);
    const int64_t sources = reduce == Reduce::kGcn ? std::ssize(degrees) : 1 + dice.below(50);
    const EdgeList edges = graph_with_degrees(sources, degrees);
    check(dice.flip() ? edges : edges.reversed(), p);
  });
}

TEST_F(Spmm, AsAnOperator) {
  for (const bool weighted : {false, true}) {
    check(power_law_graph(60, 150), {21, Reduce::kMean, weighted, false, Route::kOperator});
  }
}

TEST_F(Spmm, OnA910B) {
  npu::hardware() = {};
  check(power_law_graph(300, 800), {33, Reduce::kMean, true});
  check(random_graph(4, 4, 9), {9000});
}

TEST_F(Spmm, MoreRowsThanOneCopyHolds) {
  npu::hardware() = {1, 1 << 20};
  check(random_graph(10, 5000, 50), {1});
}

TEST_F(Spmm, LightRowsShareBuffersAndTheNextIsAlwaysOnItsWay) {
  npu::hardware().cores = 1;
  check(random_graph(310, 310, 620), {8});
  EXPECT_EQ(npu::counts().stores, 10);  // Tiles of 31 rows.
  EXPECT_EQ(npu::counts().deepest_queue, 2);
}

TEST_F(Spmm, TheBusiestCoreHasAtMostFivePercentMoreEdgesThanTheMean) {
  for (const int cores : {7, 40, 48}) {
    npu::hardware() = {cores, kTinyChip.ub_bytes};
    for (const EdgeList& edges : {star_graph(5003), power_law_graph(2000, 3000)}) {
      for (const bool transposed : {false, true}) {
        const Traffic traffic = check(edges, {.width = 1, .transposed = transposed});
        EXPECT_EQ(traffic.gathered.size(), cores);
        EXPECT_LE(imbalance(traffic.gathered), 1.05) << edges.name << " on " << cores;
      }
    }
  }
}

TEST_F(Spmm, SmallGraphsStayBalancedOnFewerCores) {
  for (int64_t edges = 1; edges < 700; edges += 37) {
    EXPECT_LE(imbalance(check(random_graph(5, 3 * edges, edges), {1}).gathered), 1.05) << edges;
  }
}

TEST_F(Spmm, EmptyRowsAreDealtEvenlyToo) {
  std::vector<int64_t> degrees(4000);
  degrees[0] = 1000;
  EXPECT_LE(imbalance(check(graph_with_degrees(9, degrees), {1}).written), 1.05);
}

// The model in docs/ascend.md: counts for rows of Reddit's width and mean degree, scaled to its
// edges, over the peak rates of a 910B1.
TEST_F(Spmm, TheRooflineForRedditsShape) {
  constexpr double kRedditEdges = 114'615'892, kBytesPerMs = 1.6e9, kRepeatsPerMs = 48 * 1.8e6;
  struct Model {
    DType dtype;
    double bytes, repeats, memory_ms, vector_ms;
  };
  npu::hardware() = {.cores = 1};
  const EdgeList edges = graph_with_degrees(50, std::vector<int64_t>(4, 492));
  const auto per_edge = [&](int64_t count) { return double(count) / double(edges.size()); };
  for (const Model& model :
       {Model{DType::kFloat32, 2425, 10.0, 174, 13}, Model{DType::kFloat16, 1218, 19.6, 87, 26}}) {
    const Traffic traffic = check(edges, {.width = 602, .dtype = model.dtype});
    const npu::Counts& counts = npu::counts();
    // The scalar cache fetches an edge's whole row of the plan.
    const double bytes =
        per_edge(traffic.gathered[0] + traffic.written[0]) + 4 * ascend::kEdgeColumns;
    const double repeats = per_edge(counts.vector_repeats);
    EXPECT_NEAR(bytes, model.bytes, 0.5);
    EXPECT_NEAR(repeats, model.repeats, 0.05);
    EXPECT_NEAR(kRedditEdges * bytes / kBytesPerMs, model.memory_ms, 0.5);
    EXPECT_NEAR(kRedditEdges * repeats / kRepeatsPerMs, model.vector_ms, 0.5);
    EXPECT_EQ(counts.loads, edges.size());
    EXPECT_NEAR(per_edge(counts.scalar_reads), 2, 0.05);
    EXPECT_NEAR(per_edge(counts.vector_calls), model.dtype == DType::kFloat16 ? 1.1 : 1, 0.05);
  }
}

TEST_F(Spmm, BadArgumentsAreRefused) {
  const Graph graph = random_graph(9, 8, 900).plan();
  const auto plan_for = [&](Reduce reduce, int64_t cores) {
    return ascend::plan_spmm(graph, reduce, false, cores);
  };
  EXPECT_TRUE(throws("must be sum, mean or gcn", [&] { plan_for(Reduce::kMax, 1); }));
  EXPECT_TRUE(throws("as many sources", [&] { plan_for(Reduce::kGcn, 1); }));
  EXPECT_TRUE(throws("cores must be", [&] { plan_for(Reduce::kSum, 0); }));

  const UploadedPlan fits(plan_for(Reduce::kSum, 5)), too_many(plan_for(Reduce::kSum, 6));
  const npu::Memory memory(4096);
  uint8_t* const at = memory.data();
  const auto launch = [&](const UploadedPlan& plan, int64_t width, void* out) {
    ascend::launch_spmm(chip(), {plan.view(), width, at, nullptr, out, at}, nullptr);
  };
  EXPECT_TRUE(throws("1 to 5 vector cores", [&] { launch(too_many, 1, at); }));
  EXPECT_TRUE(throws("a row must have", [&] { launch(fits, 0, at); }));
  using ascend::DevicePlan;
  for (const auto matrix : {&DevicePlan::stages, &DevicePlan::segments, &DevicePlan::edges}) {
    ascend::SpmmLaunch args{fits.view(), 1, at, nullptr, at, at};
    args.plan.*matrix = nullptr;
    EXPECT_TRUE(throws("is missing", [&] { ascend::launch_spmm(chip(), args, nullptr); }));
  }
  EXPECT_TRUE(throws("out is missing", [&] { launch(fits, 1, nullptr); }));
  EXPECT_TRUE(throws("64-byte line", [&] { launch(fits, 1, at + 32); }));

  const npu::Memory out(32);
  const auto runs = [&](const UploadedPlan& plan, const Shape& x, double rows) {
    return run_operator("RowfoldSpmm", plan,
                        {{"x", {at, x}}, {"edge_weight", {}}, {"out", {out.data(), {8, 1}}}},
                        {{"rows", rows}});
  };
  EXPECT_TRUE(runs(fits, {9, 1}, 8));
  EXPECT_FALSE(runs(too_many, {9, 1}, 8));
  EXPECT_FALSE(runs(fits, {9}, 8));
  EXPECT_FALSE(runs(fits, {9, 1}, 9));
}

}  // namespace
}  // namespace rowfold::test

#include "draws.h"
#include "support.h"
#include "support/errors.h"
#include "support/graphs.h"
#include "support/target.h"

namespace rowfold::test {
namespace {

/// Returns the bytes of the result that each core wrote.
std::vector<int64_t> check(const EdgeList& edges, int64_t width, Reduce reduce, DType dtype,
                           Route route = Route::kLaunch) {
  SCOPED_TRACE(testing::Message() << edges.name << ", width " << width << ", reduce " << int(reduce)
                                  << ", dtype " << int(dtype));
  Random random(1);
  const auto any = [&] { return random.coarse(); };
  const Array x = Array(dtype, {edges.num_src, width}).fill(any);
  const Array grad = Array(dtype, {edges.num_dst, width}).fill(any);
  std::vector<double> degrees(edges.num_dst);
  for (const Edge& edge : edges.edges) ++degrees[edge.target];
  const Array expected(DType::kFloat32, {edges.size()}), actual = expected.blank();
  for (int64_t i = 0; i < edges.size(); ++i) {
    const auto [source, target] = edges.edges[i];
    double dot = 0;
    for (int64_t j = 0; j < width; ++j)
      dot += x.get(source * width + j) * grad.get(target * width + j);
    expected.set(i, reduce == Reduce::kMean ? dot / degrees[target] : dot);
  }

  cpu_target("reference").activate();
  const npu::Memory plan(ascend::plan_weight_gradient(edges.plan(), reduce));
  const npu::Memory x_memory = upload(x), grad_memory = upload(grad), out = upload(actual);
  if (route == Route::kLaunch || edges.size() == 0) {
    ascend::launch_weight_gradient(chip(),
                                   {plan.data(), edges.size(), width, x_memory.data(),
                                    grad_memory.data(), out.data(), dtype == DType::kFloat16},
                                   nullptr);
  } else {
    EXPECT_TRUE(run_operator("RowfoldWeightGradient",
                             {{"edges", {plan.data(), {edges.size(), 3}, ge::DT_INT32}},
                              {"x", operand(x_memory, x)},
                              {"grad_out", operand(grad_memory, grad)},
                              {"grad_weight", operand(out, actual)}},
                             {}));
  }
  download(out, actual);
  EXPECT_TRUE(is_close(actual, expected, summation_noise(DType::kFloat32)));
  return out.bytes_stored();
}

using WeightGradient = OnEmulator;

TEST_F(WeightGradient, OfSumsAndMeansInBothDtypes) {
  std::vector<EdgeList> graphs = corner_graphs();
  graphs.push_back(random_graph(70, 90, 300));
  for (const EdgeList& edges : graphs) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
      for (const Reduce reduce : {Reduce::kSum, Reduce::kMean}) check(edges, 3, reduce, dtype);
    }
  }
}

TEST_F(WeightGradient, RandomChipsGraphsAndWidths) {
  for_each_seed(100, [](Dice& dice) {
    const DType dtype = dice.pick({DType::kFloat32, DType::kFloat16});
    const int64_t tile = ascend::dot_tiling(chip(), 1, 1, dtype == DType::kFloat16).tile_size;
    const int64_t width = dice.around({1, 8, 16, tile / 2, tile, 2 * tile});
    const EdgeList edges = random_graph(9, 7, dice.around({1, 16, 32, 100}));
    const Reduce reduce = dice.pick({Reduce::kSum, Reduce::kMean});
    check(edges, width, reduce, dtype, dice.pick({Route::kLaunch, Route::kOperator}));
  });
}

TEST_F(WeightGradient, OnA910BEveryCoreTakesWholeLines) {
  npu::hardware() = {};
  EXPECT_EQ(check(random_graph(30, 30, 48 * 32), 33, Reduce::kMean, DType::kFloat16),
            std::vector<int64_t>(48, 128));
}

TEST_F(WeightGradient, BadArgumentsAreRefused) {
  const Graph graph = random_graph(9, 9, 20).plan();
  EXPECT_TRUE(throws("sum or mean", [&] { ascend::plan_weight_gradient(graph, Reduce::kGcn); }));

  const npu::Memory plan(ascend::plan_weight_gradient(graph, Reduce::kSum)), rows(4096), out(128);
  const auto launch = [&](int64_t edges, void* to) {
    ascend::launch_weight_gradient(chip(), {plan.data(), edges, 4, rows.data(), rows.data(), to},
                                   nullptr);
  };
  EXPECT_TRUE(throws("64-byte line", [&] { launch(20, out.data() + 4); }));
  EXPECT_TRUE(throws("at least 1 edge", [&] { launch(-1, out.data()); }));
  using Launch = ascend::WeightGradientLaunch;
  for (const auto input : {&Launch::edges, &Launch::x, &Launch::grad_out}) {
    Launch args{plan.data(), 20, 4, rows.data(), rows.data(), out.data()};
    args.*input = nullptr;
    EXPECT_TRUE(
        throws("is missing", [&] { ascend::launch_weight_gradient(chip(), args, nullptr); }));
  }

  const auto runs = [&](int64_t columns, int64_t width, ge::DataType dtype, int64_t results) {
    return run_operator("RowfoldWeightGradient",
                        {{"edges", {plan.data(), {20, columns}, ge::DT_INT32}},
                         {"x", {rows.data(), {9, 4}}},
                         {"grad_out", {rows.data(), {9, width}, dtype}},
                         {"grad_weight", {out.data(), {results}}}},
                        {});
  };
  EXPECT_TRUE(runs(3, 4, ge::DT_FLOAT, 20));
  EXPECT_FALSE(runs(2, 4, ge::DT_FLOAT, 20));
  EXPECT_FALSE(runs(3, 5, ge::DT_FLOAT, 20));
  EXPECT_FALSE(runs(3, 4, ge::DT_FLOAT16, 20));
  EXPECT_FALSE(runs(3, 4, ge::DT_FLOAT, 19));
}

}  // namespace
}  // namespace rowfold::test

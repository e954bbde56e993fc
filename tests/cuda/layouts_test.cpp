// The shapes at which lanes, slices and blocks are shared out differently.
#include "fixture.h"

namespace rowfold::test {
namespace {

// Each score function, without edge features and with shared ones under every option.
void check_scores(const Scenario& s) {
  for (const Score score : {Score::kGat, Score::kGatv2, Score::kDot}) {
    const auto features = score == Score::kGat ? EdgeFeatures::kForEachHead : EdgeFeatures::kShared;
    for (const AttentionVariant& variant :
         {AttentionVariant{score}, AttentionVariant{score, features, true, true, true, 0.25}}) {
      Inputs inputs(s.edges, s.layout, /*coarse=*/true);
      check_attention(s.target, s.reference, Inputs(s.edges, s.layout), inputs.attention(variant));
    }
  }
}

void check_reductions(const Scenario& s) {
  Inputs inputs(s.edges, s.layout, /*coarse=*/true);
  const double noise = summation_noise(s.layout.dtype);
  AggregateCall call{Reduce::kMean, inputs.source_features(),
                     inputs.edge_weight(Weights::kForEachHead)};
  EXPECT_TRUE(is_close(s.target.aggregate(call).out, s.reference.aggregate(call).out, noise));
  call.reduce = Reduce::kMin;
  call.with_winner = true;
  const Aggregated expected = s.reference.aggregate(call);
  EXPECT_TRUE(same_bits(s.target.aggregate(call).winner, expected.winner));
  const Array grad = inputs.target_features();
  const ExtremumGradients grads = s.target.extremum_backward(call, expected.winner, grad);
  const ExtremumGradients wanted = s.reference.extremum_backward(call, expected.winner, grad);
  EXPECT_TRUE(is_close(grads.x, wanted.x, noise));
  EXPECT_TRUE(is_close(grads.edge_weight, wanted.edge_weight, noise));
}

void check_all(const Scenario& s) {
  check_scores(s);
  check_reductions(s);
}

TEST_P(AgainstReference, PackedHeadsOfEveryTeamSize) {
  const std::vector<Layout> layouts{{.heads = 8, .head_size = 8},
                                    {.heads = 3, .head_size = 24},
                                    {.heads = 5, .head_size = 64},
                                    {.heads = 2, .head_size = 256}};
  for_each_layout(graph_with_degrees(5, {2, 0, 5}), in_every_dtype(layouts), check_all);
}

TEST_P(AgainstReference, HeadsOfSeveralSlices) {
  const std::vector<Layout> layouts{{.heads = 2, .head_size = 264}, {.head_size = 602}};
  for_each_layout(graph_with_degrees(5, {2, 0, 5}), in_every_dtype(layouts), check_all);
}

TEST_P(AgainstReference, BothSidesOfEachTierOfAGpu) {
  const EdgeList edges =
      graph_with_degrees(2, {kGpuLightDegree, kGpuLightDegree + 1, 0, kTaskEdges + 1});
  for_each_layout(edges, {{.heads = 2, .head_size = 16}}, check_all);
}

TEST_P(AgainstReference, ChunksOfSeveralParts) {
  for_each_layout(graph_with_degrees(3, {1, 5 * kTaskEdges}), {{DType::kFloat64, 1, 65}},
                  check_reductions);
}

TEST_F(OnEmulator, MoreRowsThanBlocksThatKeepTotals) {
  // A block takes four rows of this width, and 16,384 totals take two rounds to merge.
  const EdgeList edges = random_graph(4, 66'000, 60);
  const Layout layout{.head_size = 132};
  check_attention(edges, Runner(emulated_target(), edges), layout,
                  Inputs(edges, layout, /*coarse=*/true).attention({Score::kGatv2}));
}

TEST_F(OnEmulator, HeadsThatFitTheCacheOnlySinglyAreTakenInTurn) {
  const EdgeList edges = random_graph(50'000, 3, 40);
  Inputs inputs(edges, {.heads = 2, .head_size = 64});
  const Array sources = inputs.source_features();
  const AttentionCall call{{.score = Score::kDot, .scale = 0.125},
                           {sources, inputs.target_features(), sources}};
  const Array out = Runner(emulated_target(), edges).attention(call).out;
  EXPECT_EQ(emulator::counters().last_launch.gridDim.y, 2);
  EXPECT_TRUE(is_close(out, Runner(cpu_target("reference"), edges).attention(call).out,
                       summation_noise(out.dtype())));
}

TEST_F(OnEmulator, HeadsOfOneLineAreLoadedWholeIfTheyComeFromMemory) {
  for (const auto& [sources, rows_in_a_block] : {std::pair(1000, 8), std::pair(100'000, 4)}) {
    const EdgeList edges = random_graph(sources, 16, 40);
    Inputs inputs(edges, {.heads = 4, .head_size = 32});
    const AttentionCall call = inputs.attention({Score::kGatv2});
    const Array out = Runner(emulated_target(), edges).attention(call).out;
    EXPECT_EQ(emulator::counters().last_launch.gridDim.x, 16 / rows_in_a_block);
    EXPECT_TRUE(is_close(out, Runner(cpu_target("reference"), edges).attention(call).out,
                         summation_noise(out.dtype())));
  }
}

TEST_F(OnEmulator, GatSweepsNoValuesByTargetIfThereIsRoomForItsEdges) {
  const auto sweeps = [](int64_t degree) {
    const EdgeList edges = graph_with_degrees(5, {degree, 0, 7});
    const Layout layout{.heads = 3, .head_size = 4};
    Inputs inputs(edges, layout);
    return runs_of(CudaPath::kRows, [&] {
      check_attention(edges, Runner(emulated_target(), edges), layout,
                      inputs.attention({Score::kGat}));
    });
  };
  EXPECT_EQ(sweeps(33), 2);
  EXPECT_EQ(sweeps(34), 3);
}

TEST_F(OnEmulator, MorePartsThanAGridHolds) {
  const EdgeList edges{1, 1, {{0, 0}, {0, 0}}};
  const Array x = Inputs(edges, {DType::kFloat64, 1, 65'536 * 64 + 1}).source_features();
  EXPECT_TRUE(same_bits(Runner(emulated_target(), edges).aggregate({Reduce::kMean, x}).out, x));
}

}  // namespace
}  // namespace rowfold::test

// The CPU takes attention's heads four, two or one at a time, with loops for each size of head.
#include <cmath>

#include "kernels/suite.h"

namespace rowfold::test {
namespace {

constexpr std::array kScores{Score::kGat, Score::kGatv2, Score::kDot};

// Its keys are the size of its values, as in most layers.
AttentionCall call_for(const Scenario& s, Score score, double dropout = 0) {
  Inputs inputs(s.edges, s.layout, /*coarse=*/true);
  AttentionCall call = inputs.attention({.score = score, .dropout = dropout});
  if (score == Score::kDot) {
    call.in.src = inputs.source_features();
    call.in.dst = inputs.target_features();
  }
  return call;
}

void check_scores(const Scenario& s) {
  for (const Score score : kScores) {
    for (const double dropout : {0.0, 0.25}) {
      SCOPED_TRACE(testing::Message() << "score " << static_cast<int>(score) << ", " << dropout);
      check_attention(s.target, s.reference, Inputs(s.edges, s.layout),
                      call_for(s, score, dropout));
    }
  }
}

EdgeList short_rows() {
  return graph_with_degrees(9, {3, 0, 1, 17, 2, 0, 4, 5, 16, 38});
}

TEST_P(AgainstReference, StripsOfEverySize) {
  std::vector<Layout> layouts{{.heads = 8, .head_size = 8},
                              {.heads = 12, .head_size = 1, .gap = 1}};
  for (const int64_t size : {16, 32, 59, 64}) {
    layouts.push_back({.heads = 4, .head_size = size, .gap = size % 3});
  }
  for_each_layout(short_rows(), layouts, check_scores);
}

TEST_P(AgainstReference, StripsOfOneOrTwoHeads) {
  const std::vector<Layout> layouts{{.heads = 1, .head_size = 64},
                                    {.heads = 1, .head_size = 76, .gap = 1},
                                    {.heads = 2, .head_size = 34, .gap = 3}};
  for_each_layout(short_rows(), layouts, check_scores);
  for_each_layout(star_graph(kTaskEdges + 2), {{.heads = 2, .head_size = 32}}, check_scores);
}

// Seven heads make a strip of each width.
TEST_P(AgainstReference, StripsOfEveryWidthTakeEveryPiece) {
  std::vector<Layout> layouts = in_every_dtype({{.heads = 7, .head_size = 21, .gap = 1}});
  for (const int64_t size : {8, 16, 32, 64, 128, 255})
    layouts.push_back({.heads = 7, .head_size = size});
  for_each_layout(graph_with_degrees(9, {3, 0, 1, 17, 9}), layouts, check_scores);
}

TEST_P(AgainstReference, StripsOfEveryWidthTakeEdgeArrays) {
  const auto check = [](const Scenario& s) {
    for (const Score score : kScores) {
      for (const EdgeFeatures features : {EdgeFeatures::kForEachHead, EdgeFeatures::kShared}) {
        if (score == Score::kGat && features == EdgeFeatures::kShared) continue;
        AttentionVariant variant{score, features};
        variant.edge_score = variant.edge_weight = variant.with_weights = true;
        variant.dropout = 0.25;
        check_attention(s.target, s.reference, Inputs(s.edges, s.layout),
                        Inputs(s.edges, s.layout, /*coarse=*/true).attention(variant));
      }
    }
  };
  for_each_layout(short_rows(), in_every_dtype({{.heads = 7, .head_size = 5, .gap = 1}}), check);
  // The second has edge features of 16 columns.
  for_each_layout(short_rows(), {{.heads = 7, .head_size = 16}, {.heads = 7, .head_size = 56}},
                  check);
  for_each_layout(star_graph(kTaskEdges + 2), {{.heads = 7, .head_size = 3}}, check);
}

TEST_P(AgainstReference, StripsInEveryTier) {
  for (const EdgeList& edges : corner_graphs()) {
    for_each_layout(edges, {{.heads = 4, .head_size = 3}}, check_scores);
  }
  for_each_layout(tiered_graph(true), {{.heads = 8, .head_size = 2}}, check_scores);
}

TEST_P(AgainstReference, StripsTakeExtremeLogitsAcrossChunks) {
  constexpr int64_t kLeaves = kTaskEdges + 2;
  for_each_layout(star_graph(kLeaves), {{.heads = 8, .head_size = 3}}, [](const Scenario& s) {
    AttentionCall call = call_for(s, Score::kGat);
    call.options.negative_slope = 0.25;  // Keeps the logits exact, however large.
    for (int64_t leaf = 0; leaf < kLeaves; ++leaf) {
      const auto rank = static_cast<double>(leaf);
      const std::array<double, 5> scores{4 * rank, -4 * rank, leaf < kLeaves - 3 ? -INFINITY : -1e3,
                                         leaf < 3 ? 1e3 : -INFINITY, -INFINITY};
      for (int64_t head = 0; head < 5; ++head) call.in.src.set(8 * leaf + head, scores.at(head));
    }
    check_attention(s.target, s.reference, Inputs(s.edges, s.layout), call);
  });
}

TEST_P(AgainstReference, StripsKeepNanToItsOwnHead) {
  for_each_layout(short_rows(), {{.heads = 4, .head_size = 5}}, [](const Scenario& s) {
    for (const Score score : kScores) {
      const AttentionCall call = call_for(s, score);
      call.in.src.set(1, NAN);
      EXPECT_TRUE(is_close(s.target.attention(call).out, s.reference.attention(call).out,
                           summation_noise(DType::kFloat32)));
    }
  });
}

TEST_P(AgainstReference, AskingForWeightsChangesNoBit) {
  const std::vector<Layout> layouts{{.heads = 4, .head_size = 32}, {.head_size = 64}};
  for_each_layout(random_graph(40, 40, 900), layouts, [](const Scenario& s) {
    for (const Score score : kScores) {
      AttentionCall call = call_for(s, score);
      const Array without = s.target.attention(call).out;
      call.with_weights = true;
      const Array with = s.target.attention(call).out;
      EXPECT_TRUE(is_close(without, with, summation_noise(DType::kFloat32)));
      EXPECT_TRUE(same_bits(without, with));
    }
  });
}

}  // namespace
}  // namespace rowfold::test

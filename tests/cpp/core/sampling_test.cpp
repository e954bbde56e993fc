// Whether the draws are fair is tested from Python. These run under the sanitizers.
#include "sampling/sampling.h"

#include <set>

#include "kernels/suite.h"

namespace rowfold::test {
namespace {

constexpr int64_t kNodes = 900;

template <class F>
Array made(DType dtype, int64_t size, const F& value_at) {
  int64_t next = 0;
  return Array(dtype, {size}).fill([&] { return value_at(next++); });
}

// Node v has the neighbours 0 to v - 1.
class Sampling : public testing::Test {
 protected:
  static int64_t first_edge(int64_t node) { return node * (node - 1) / 2; }

  Sampling() {
    for (int64_t node = 0; node < kNodes; ++node) {
      for (int64_t i = 0; i < node; ++i)
        neighbors.set(first_edge(node) + i, static_cast<double>(i));
    }
  }

  Array offsets = made(DType::kInt64, kNodes + 1, first_edge);
  Array neighbors{DType::kInt32, {first_edge(kNodes)}};
  Array seeds = made(DType::kInt64, 10, [](int64_t i) { return i * 99; });
};

TEST_F(Sampling, GivesOnlyEdgesOfTheGraph) {
  const Array weights = made(DType::kFloat32, neighbors.size(), [](int64_t i) { return i % 3; });
  for (int variant = 0; variant < 8; ++variant) {
    sampling::Relation relation;
    relation.adjacency = {offsets.view(), neighbors.view()};
    relation.fanouts = {70, 3};
    relation.weights = variant >= 4 ? weights.view() : ArrayView{};
    sampling::NeighborOptions options;
    options.replace = variant % 2 == 1;
    options.disjoint = variant % 4 >= 2;
    const auto sample = sampling::sample_neighbors({relation}, {seeds.view()}, options);
    const auto& [sources, targets, ids, per_hop] = sample.edges[0];
    const Buffer<int64_t>& nodes = sample.nodes[0].ids.memory;
    ASSERT_GT(per_hop[1], 0);
    for (int64_t e = 0; e < ids.size; ++e) {
      ASSERT_EQ(ids.memory[e], first_edge(nodes[targets.memory[e]]) + nodes[sources.memory[e]]);
    }
  }
}

TEST_F(Sampling, WalksGoDownUntilTheyStay) {
  const Array nodes(DType::kInt64, {10, 9});
  const Array edges(DType::kInt64, {10, 8});
  sampling::walk_randomly({offsets.view(), neighbors.view()}, seeds.view(), 0.5, 2, 1, nodes.view(),
                          edges.view());
  const auto* at = static_cast<const int64_t*>(nodes.view().data);
  for (int64_t i = 1; i < nodes.size(); ++i) {
    EXPECT_TRUE(i % 9 == 0 || at[i] < std::max<int64_t>(at[i - 1], 1));
  }
}

TEST(NonEdges, AreDifferentAndRunOut) {
  const Array loop = Array(DType::kInt64, {2, 1}).fill([] { return 1; });
  for (const int64_t count : {0, 30, 1000}) {
    const auto found =
        sampling::sample_non_edges(loop.view(), 20, 10, sampling::Pairs::kBipartite, count, 1);
    const int64_t size = found.size() / 2;
    std::set<int64_t> pairs;
    for (int64_t e = 0; e < size; ++e) pairs.insert(found[e] * 10 + found[size + e]);
    EXPECT_EQ(pairs.size(), std::min<int64_t>(count, 199));
    EXPECT_FALSE(pairs.contains(11));
  }
}

}  // namespace
}  // namespace rowfold::test

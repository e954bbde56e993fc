// Memory runs out at one allocation of a call after another, on whichever thread that is.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "core/host/sharing.h"
#include "core/runtime/parallel.h"
#include "exhaustion/heap.h"
#include "rowfold/aggregate_linear.h"
#include "rowfold/quantize.h"
#include "rowfold/reorder.h"
#include "rowfold/spgemm.h"
#include "support/caches.h"
#include "support/embedding.h"
#include "support/inputs.h"

namespace rowfold::test {
namespace {

using Arrays = std::vector<Array>;

Context context() {
  return {.threads = 3, .allocator = &heap_allocator()};
}

Target target() {
  return {.name = "fastest", .context = context()};
}

bool is_same(const Array& a, const Array& b) {
  const ArrayView view = a.view();
  return a.size() == b.size() &&
         (a.size() == 0 ||
          std::memcmp(view.data, b.view().data, a.size() * size_of(view.dtype)) == 0);
}

bool are_same(const Arrays& a, const Arrays& b) {
  return std::ranges::equal(a, b, is_same);
}

// Each round takes a fresh state from `prepare`, and lets `call` have more allocations than the
// round before. A call that fails must throw std::bad_alloc, leak nothing, and leave the state such
// that a second try gives the usual result.
template <class Prepare, class Call>
void expect_recovery(const Prepare& prepare, const Call& call) {
  const Arrays expected = call(prepare());
  const int64_t live = live_allocations();
  int64_t failures = 0;
  // Past the first few dozen, they are a container's growth.
  for (int64_t successes = 0, has_struck = 1; has_struck != 0;
       successes += 1 + successes / 64 * (successes / 4)) {
    {
      const auto state = prepare();
      std::optional<Arrays> result;
      try {
        const Shortage shortage(successes);
        result = call(state);
        has_struck = Shortage::has_struck() ? 1 : 0;
      } catch (const std::bad_alloc&) {
        ++failures;
        result = call(state);
      }
      ASSERT_TRUE(are_same(*result, expected)) << "after " << successes << " allocations";
    }
    ASSERT_EQ(live_allocations(), live) << "after " << successes << " allocations";
  }
  EXPECT_GT(failures, 0);
}

// The graph is planned afresh, so that what is derived from it on first need fails too.
template <class Call>
void expect_recovery_on(const EdgeList& edges, const Call& call) {
  expect_recovery([&] { return Runner(target(), edges); }, call);
}

Array edges_of(const Graph& graph) {
  Array edges(DType::kInt32, {2, graph.num_edges()});
  graph.copy_edges(edges.view(), context());
  return edges;
}

TEST(Exhaustion, Planning) {
  const EdgeList edges = random_graph(300, 300, 17'000);
  const Array index = edges.edge_index();
  // Without caches, the edges are sorted in buckets.
  for (const system::Caches sizes : {system::caches(), system::Caches{0, 0}}) {
    const PretendedCaches caches(sizes);
    expect_recovery([] { return 0; },
                    [&](int) {
                      return Arrays{edges_of(Graph::from_edges(index.view(), 300, 300, context()))};
                    });
  }
  expect_recovery_on(tiered_graph(true), [&](const Runner& runner) {
    const Graph looped = runner.graph().with_self_loops(context());
    looped.by_source(context());
    return Arrays{edges_of(looped.prefix(99, looped.num_src(), looped.num_dst(), context()))};
  });
}

TEST(Exhaustion, Aggregation) {
  const EdgeList edges = tiered_graph(true);
  Inputs inputs(edges, {DType::kBFloat16, 1, 5});
  const Array x = inputs.source_features();
  expect_recovery_on(edges, [&](const Runner& runner) {
    return Arrays{runner.aggregate({.reduce = Reduce::kGcn, .x = x, .transposed = true}).out};
  });
  const AggregateCall largest{Reduce::kMax, x, inputs.edge_weight(Weights::kForEachEdge), false,
                              true};
  expect_recovery_on(edges, [&](const Runner& runner) {
    const Aggregated result = runner.aggregate(largest);
    const ExtremumGradients grads = runner.extremum_backward(largest, result.winner, result.out);
    return Arrays{result.out, grads.x, grads.edge_weight};
  });
  expect_recovery_on(edges, [&](const Runner& runner) {
    return Arrays{runner.statistics({{Statistic::kStd, Statistic::kMin}, x}).out,
                  runner.edge_dot(x, x)};
  });
}

// Finding what rows share allocates on every thread.
TEST(Exhaustion, SharedFolds) {
  EdgeList edges{300, 600};
  for (int64_t e = 0; e < 66'000; ++e) edges.edges.push_back({e % 110 + e / 110 % 3 * 90, e / 110});
  ASSERT_NE(sharing_of(edges.plan().by_target(), context()), nullptr);
  const Array index = edges.edge_index();
  const Array x = Inputs(edges, {DType::kFloat32, 1, 16}).source_features();
  const auto plan = [&] { return Graph::from_edges(index.view(), 300, 600, context()); };
  expect_recovery(plan, [&](const Graph& graph) {
    const Array out(DType::kFloat32, with_rows(600, x.view()));
    aggregate(graph, {.x = x.view(), .out = out.view()}, context());
    return Arrays{out};
  });
}

TEST(Exhaustion, EdgeFeaturesAndAttention) {
  const EdgeList edges = tiered_graph(true);
  Inputs inputs(edges, {DType::kFloat32, 2, 4});
  const Runner runner(target(), edges);
  const auto none = [] { return 0; };
  const ReluArrays relu = inputs.relu(3);
  expect_recovery(none, [&](int) {
    const Array out = runner.aggregate_relu(relu);
    return Arrays{out, runner.aggregate_relu_backward(relu, out, relu).edge_projection};
  });
  for (const AttentionVariant variant :
       {AttentionVariant{Score::kGat}, {Score::kGatv2, EdgeFeatures::kShared}}) {
    const AttentionCall call = inputs.attention(variant);
    const Attended outputs = runner.attention(call);
    const Attended grads = inputs.like(outputs);
    expect_recovery(none, [&](int) { return Arrays{runner.attention(call).out}; });
    expect_recovery(none, [&](int) {
      return Arrays{runner.attention_backward(call, outputs, grads, call.in).src};
    });
  }
}

TEST(Exhaustion, QuantizedAndLinearAggregation) {
  const EdgeList edges = tiered_graph(true);
  Random random(1);
  const auto any = [&] { return random.real(); };
  const Array x = Array(DType::kFloat32, {edges.num_src, 8}).fill(any);
  const Array weight = Array(DType::kFloat32, {8, 8}).fill(any);
  const Graph graph = edges.plan(context());
  expect_recovery(
      [] { return 0; },
      [&](int) {
        const Array values(DType::kInt8, x.shape());
        const Array scales(DType::kFloat32, {edges.num_src});
        const Arrays outs{x.blank(), x.blank()};
        quantize({x.view(), values.view(), scales.view()}, context());
        aggregate(graph, {.x = values.view(), .out = outs[0].view(), .x_scale = scales.view()},
                  context());
        aggregate_linear(graph, {.x = x.view(), .weight = weight.view(), .out = outs[1].view()},
                         context());
        return Arrays(outs);
      });
}

TEST(Exhaustion, Reordering) {
  const Graph graph = random_graph(400, 400, 1500).plan(context());
  for (const Ordering method : {Ordering::kCommunity, Ordering::kRcm, Ordering::kDegree}) {
    expect_recovery([] { return 0; },
                    [&](int) {
                      const Array order(DType::kInt32, {400});
                      order_nodes(graph, method, order.view(), context());
                      return Arrays{order};
                    });
  }
}

TEST(Exhaustion, SparseProduct) {
  const Array indptr = Array::of(DType::kInt64, {3}, {0, 2, 3});
  const Array indices = Array::of(DType::kInt32, {3}, {0, 1, 1});
  const Array values = Array::of(DType::kFloat64, {3}, {2, 3, 5});
  const CsrView a{indptr.view(), indices.view(), values.view(), 2};
  expect_recovery([] { return 0; },
                  [&](int) {
                    const CsrMatrix product = spgemm(a, a, INT64_MAX, context());
                    const auto* sums = reinterpret_cast<const double*>(product.values.data());
                    return Arrays{Array::of(DType::kFloat64, {3}, {sums[0], sums[1], sums[2]})};
                  });
}

// A table that a failed step had touched would be updated twice by the second try.
TEST(Exhaustion, AnEmbeddingStepIsWholeOrNotAtAll) {
  constexpr int64_t kRows = 500;
  constexpr int64_t kDim = 32;
  // The first table has hot rows, and the second has too few lookups for any to be hot.
  Lookups lookups{{{kRows, kDim}, {kRows, kDim}}, {0, 1}};
  Random random(1);
  for (int bag = 0; bag < 8; ++bag)
    lookups.add_bag(9000, [&] { return random.below(1 + random.below(kRows)) / 9; });
  for (int bag = 0; bag < 8; ++bag)
    lookups.add_bag(250, [&] { return random.below(3) == 0 ? random.below(kRows) : 7; });
  const Batch batch = lookups.read(target());
  const Array grad = Array(DType::kFloat32, {batch.out_size()}).fill([&] { return random.real(); });
  const Array ones = Array(DType::kFloat32, {2 * kRows * kDim}).fill([] { return 1; });
  const auto tables = [&] {
    Arrays arrays{ones.blank(), ones.blank(), ones.blank(), grad.blank()};
    for (int i = 0; i < 3; ++i)
      std::memcpy(arrays[i].view().data, ones.view().data, ones.size() * 4);
    return arrays;
  };
  expect_recovery(tables, [&](Arrays arrays) {
    const ArrayView weights = arrays[0].view();
    lookup(batch, {.weights = weights, .out = arrays[3].view()}, context());
    update(batch, {.optimizer = Optimizer::kAdam},
           {weights, arrays[1].view(), arrays[2].view(), grad.view()}, context());
    return arrays;
  });
  const Lookups few = random_lookups({{kRows, kDim}}, {0}, 4, 4);
  expect_recovery([] { return 0; },
                  [&](int) {
                    few.read(target());
                    return Arrays{};
                  });
}

TEST(Exhaustion, ALoopRunsOnTheThreadsThatCouldStart) {
  for (const auto loop : {parallel_for, parallel_for_portable}) {
    for (int64_t successes = 0; successes < 6; ++successes) {
      std::atomic<int64_t> total{0};
      {
        const Shortage shortage(successes);
        loop(1000, 9, [&](int64_t begin, int64_t end, int) { total += end - begin; });
      }
      EXPECT_EQ(total, 1000);
    }
  }
}

}  // namespace
}  // namespace rowfold::test

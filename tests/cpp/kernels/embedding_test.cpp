#include "support/embedding.h"

#include <algorithm>
#include <cmath>

#include "kernels/suite.h"
#include "support/errors.h"

namespace rowfold::test {
namespace {

using enum Optimizer;

// A GPU has a second backward pass, which a context that is not deterministic allows.
void check(Target target, const Lookups& lookups, Training training) {
  training.with_owners = true;
  const Trained expected = train(cpu_target("reference"), lookups, training);
  expect_close(train(target, lookups, training), expected);
  if (target.device == Device{}) return;
  SCOPED_TRACE("without sorting");
  target.context.deterministic = false;
  expect_close(train(target, lookups, training), expected);
}

// Widths on and off the vector sizes, a table that two features share, and one that none reads.
Lookups mixed_tables() {
  return random_lookups({{9, 7}, {30, 64}, {2, 4}, {3, 1}, {5, 147}}, {0, 1, 0, 3, 4}, 4, 9);
}

TEST_P(AgainstReference, EveryOptimizerInEveryDtype) {
  for (const Optimizer optimizer :
       {kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kPartialRowwiseAdam, kLamb, kPartialRowwiseLamb}) {
    for (const DType dtype : kFloatTypes) {
      SCOPED_TRACE(testing::Message() << int(optimizer) << " in " << name_of(dtype));
      check(GetParam(), mixed_tables(), {dtype, {.optimizer = optimizer, .learning_rate = 0.1}});
    }
  }
}

TEST_P(AgainstReference, UpdateOptions) {
  for (const UpdateOptions& options :
       {UpdateOptions{.optimizer = kRowwiseAdagrad, .l2_decay = 0.5},
        UpdateOptions{.optimizer = kLamb, .weight_decay = 0.5},
        UpdateOptions{.optimizer = kAdam, .weight_decay = 0.5, .max_norm = 1.5},
        UpdateOptions{.max_gradient = 0.25}, UpdateOptions{.frozen_row = 3},
        UpdateOptions{.ascends = true}}) {
    check(GetParam(), mixed_tables(), {.options = options, .steps = 2});
  }
}

TEST_P(AgainstReference, PoolingWithAndWithoutSampleWeights) {
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kNone}) {
    Lookups lookups = mixed_tables();
    if (pooling == Pooling::kNone) lookups = random_lookups({{9, 19}, {4, 19}}, {0, 1, 0}, 3, 20);
    lookups.pooling = pooling;
    lookups.index_dtype = DType::kInt32;
    for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
      for (const bool weighted : {false, true}) {
        check(GetParam(), lookups, {.dtype = dtype, .weighted = weighted});
      }
    }
  }
}

TEST_P(AgainstReference, VariableBatchSizes) {
  Lookups lookups{.tables = {{6, 5}, {8, 16}}, .feature_tables = {1, 0, 1}};
  lookups.batch_sizes = {{2, 0}, {0, 3}, {4, 1}};
  Random random(1);
  lookups.add_bags(10, 6, 6, random);
  check(GetParam(), lookups, {.weighted = true});
}

TEST_P(AgainstReference, BatchesWithNoIds) {
  for (const int64_t bags : {0, 3}) {
    check(GetParam(), random_lookups({{4, 5}}, {0, 0}, bags, 0), {.weighted = true});
  }
}

// Row r is looked up as many times as counts[r], in no order.
Lookups rows_looked_up(const std::vector<int64_t>& counts) {
  std::vector<int64_t> ids;
  for (size_t row = 0; row < counts.size(); ++row) ids.insert(ids.end(), counts[row], row);
  Random random(1);
  Lookups lookups{.tables = {{std::ssize(counts), 5}}, .feature_tables = {0}};
  while (!ids.empty()) {
    lookups.add_bag(std::min<int64_t>(7, std::ssize(ids)), [&] {
      std::swap(ids[random.below(std::ssize(ids))], ids.back());
      const int64_t id = ids.back();
      ids.pop_back();
      return id;
    });
  }
  return lookups;
}

TEST_P(AgainstReference, HotRowsOnBothSidesOfEveryChunkSize) {
  std::vector<int64_t> counts{31, 32, 33, 0, 64, kTaskEdges, kTaskEdges + 1, 2 * kTaskEdges + 5, 1};
  const Training training{.options = {.optimizer = kRowwiseAdagrad}, .weighted = true};
  check(GetParam(), rows_looked_up(counts), training);
  if (GetParam().small_inputs) return;
  // With so many others, the CPU finds repeats through a hash.
  counts.resize(20'000, 1);
  counts.resize(200'000, 0);
  check(GetParam(), rows_looked_up(counts), training);
}

TEST_P(AgainstReference, SkewedIdsWithEveryPooling) {
  if (GetParam().small_inputs) GTEST_SKIP() << "skew is looked for only in large batches";
  Lookups lookups{.tables = {{5000, 147}, {900, 147}}, .feature_tables = {0, 1, 0}};
  Random random(1);
  for (int bag = 0; bag < 3 * 200; ++bag) {
    lookups.add_bag(bag == 7 ? 9000 : random.below(60),
                    [&] { return random.below(random.below(4) == 0 ? 900 : 9); });
  }
  // Thousands of additions of the same few rows round the same way each time, so the long bag's
  // plain sum is compared in float64.
  for (const Pooling pooling : {Pooling::kNone, Pooling::kMean, Pooling::kSum}) {
    lookups.pooling = pooling;
    check(GetParam(), lookups, {.weighted = pooling != Pooling::kNone});
  }
  check(GetParam(), lookups, {DType::kFloat64, {.max_gradient = 0.25, .frozen_row = 3}});
}

TEST_P(AgainstReference, ManyLookupsGiveTheSameBitsOnAnyThreads) {
  Target target = GetParam();
  const Lookups lookups =
      random_lookups({{20'000, 8}, {3, 20}}, {0, 1, 0}, target.small_inputs ? 20 : 3000, 20);
  const Training training{DType::kBFloat16, {.optimizer = kAdagrad, .stochastic_rounding = true}};
  check(target, lookups, {});
  target.context.threads = 1;
  const Trained first = train(target, lookups, training);
  target.context.threads = 3;
  const Trained second = train(target, lookups, training);
  EXPECT_TRUE(same_bits(second.out, first.out));
  EXPECT_TRUE(same_bits(second.weights, first.weights));
  EXPECT_TRUE(same_bits(second.first_state, first.first_state));
}

struct WorkedUpdate {
  UpdateOptions options;
  std::vector<double> row;
};

// The row [1, 2, 3, 4] after the gradient [0.5, -1, 0, 2], twice.
TEST_P(EveryBackend, WorkedUpdates) {
  const Target& target = GetParam();
  const Lookups one{.tables = {{1, 4}}, .feature_tables = {0}, .ids = {0}, .offsets = {0, 1}};
  const Array grad = Array::of(DType::kFloat32, {4}, {0.5, -1, 0, 2});
  const auto zeros = [](StateKind kind) {
    if (kind == StateKind::kNone) return Array();
    return Array(DType::kFloat32, {kind == StateKind::kRow ? 1 : 4}).fill([] { return 0; });
  };
  for (auto [options, expected] : std::vector<WorkedUpdate>{
           {{kSgd}, {0.9, 2.2, 3, 3.6}},
           {{kAdagrad}, {0.85472, 2.15695, 3, 3.83647}},
           {{kRowwiseAdagrad}, {0.93079, 2.13841, 3, 3.72317}},
           {{.optimizer = kRowwiseAdagrad, .l2_decay = 0.01}, {0.93024, 2.13405, 2.9959, 3.72095}},
           {{.optimizer = kAdam, .weight_decay = 0.01}, {0.83142, 2.17773, 2.994, 3.80162}},
           {{.optimizer = kLamb, .weight_decay = 0.01}, {0.42352, 2.60776, 2.97949, 3.32164}}}) {
    options.learning_rate = options.eps = 0.1;
    const Array row = Array::of(DType::kFloat32, {4}, {1, 2, 3, 4});
    const Array first = zeros(first_state(options.optimizer));
    const Array second = zeros(second_state(options.optimizer));
    const Device device = target.device;
    for (; options.step <= 2; ++options.step) {
      update(one.read(target), options,
             {row.view(device), first.view(device), second.view(device), grad.view(device)},
             target.context);
    }
    EXPECT_TRUE(has_values(row, expected)) << int(options.optimizer);
  }
}

TEST_P(EveryBackend, SeveralUpdatesAreCheckedFirstAndMaySkipZeroRows) {
  const Target& target = GetParam();
  const Device device = target.device;
  const Lookups two{{{2, 1}}, {0}, Pooling::kSum, {1, 0}, {0, 1, 2}};
  const Array grad = Array::of(DType::kFloat32, {2}, {0, 2});
  const Array eager = Array::of(DType::kFloat32, {2}, {4, 4});
  const Array lazy = Array::of(DType::kFloat32, {2}, {4, 4});
  std::vector<BatchUpdate> updates;
  for (const Array* weights : {&eager, &lazy}) {
    updates.push_back(
        {two.read(target),
         {.learning_rate = 1, .weight_decay = 0.25, .skips_zero_rows = weights == &lazy},
         {.weights = weights->view(device), .grad_out = grad.view(device)}});
  }
  updates[1].options.step = 0;
  EXPECT_TRUE(throws("step must be at least 1", [&] { update_each(updates, target.context); }));
  updates[1].options.step = 1;
  update_each(updates, target.context);
  EXPECT_TRUE(has_values(eager, {1, 3}));
  EXPECT_TRUE(has_values(lazy, {1, 4}));
}

TEST_P(EveryBackend, StochasticRoundingKeepsSmallUpdatesOnAverage) {
  constexpr int64_t kDim = 4096;
  const Target& target = GetParam();
  const Lookups one{.tables = {{1, kDim}}, .feature_tables = {0}, .ids = {0}, .offsets = {0, 1}};
  const Array grad = Array(DType::kFloat32, {kDim}).fill([] { return -1; });
  struct Start {
    DType dtype;
    double value;
    double spacing;
  };
  for (const auto& [dtype, start, spacing] :
       {Start{DType::kBFloat16, 1, 0x1p-7}, Start{DType::kFloat16, -3, 0x1p-9},
        Start{DType::kFloat16, 0, 0x1p-24}}) {
    const Array row = Array(dtype, {kDim}).fill([value = start] { return value; });
    update(one.read(target), {.learning_rate = spacing / 4, .stochastic_rounding = true},
           {.weights = row.view(target.device), .grad_out = grad.view(target.device)},
           target.context);
    const std::vector<double> values = row.values();
    const auto moved = std::ranges::count(values, start + spacing);
    EXPECT_EQ(moved + std::ranges::count(values, start), kDim);
    EXPECT_NEAR(moved, kDim / 4.0, 4 * std::sqrt(kDim * 3 / 16.0)) << start;
  }
}

Lookups with_two_features(std::vector<double> ids, std::vector<double> offsets) {
  return {{{4, 2}, {2, 2}}, {0, 1}, Pooling::kSum, std::move(ids), std::move(offsets)};
}

TEST_P(EveryBackend, BadIdsAndOffsetsAreNamed) {
  const auto reading = [](const Lookups& lookups) { return [=] { lookups.read(GetParam()); }; };
  EXPECT_TRUE(
      throws<std::out_of_range>("position 2 is 3, but the ids of table 1 must lie in [0, 2)",
                                reading(with_two_features({3, 0, 3, -1}, {0, 2, 4}))));
  EXPECT_TRUE(throws("got 5 at position 1", reading(with_two_features({0, 0}, {0, 5, 2}))));
  EXPECT_TRUE(throws("got 1 at position 2", reading(with_two_features({0, 0}, {0, 1, 1}))));
  EXPECT_TRUE(throws("multiple of the 2 features", reading(with_two_features({0}, {0, 1}))));
}

TEST_P(EveryBackend, RepairsAreCounted) {
  const Target& target = GetParam();
  const Array count(DType::kInt64, {1});
  const Batch batch = with_two_features({3, -7, 2, 1}, {1, 2, 9}).read(target, count);
  EXPECT_EQ(count.get(0), 4);
  const Array weights = Array::of(DType::kFloat32, {12}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  const Array out(DType::kFloat32, {4});
  lookup(batch, {.weights = weights.view(target.device), .out = out.view(target.device)},
         target.context);
  EXPECT_TRUE(has_values(out, {7 + 1, 8 + 2, 9 + 11, 10 + 12}));
}

}  // namespace
}  // namespace rowfold::test

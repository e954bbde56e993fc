#include "support/embedding.h"

#include <cmath>
#include <iostream>

#include "fixture.h"

namespace rowfold::test {
namespace {

class Embedding : public OnEmulator {
 protected:
  static Target without_sorting() {
    Target target = emulated_target();
    target.context.deterministic = false;
    return target;
  }
};

TEST_F(Embedding, SortsUnlessItMayDoWithout) {
  const Lookups lookups = random_lookups({{9, 4}}, {0}, 5, 5);
  const auto runs = [&](CudaPath path, const Target& target, bool with_owners) {
    return runs_of(path, [&] { train(target, lookups, {.with_owners = with_owners}); });
  };
  EXPECT_EQ(runs(CudaPath::kSorted, emulated_target(), true), 1);
  EXPECT_EQ(runs(CudaPath::kSorted, without_sorting(), false), 1);
  emulator::reset_counters();
  EXPECT_EQ(runs(CudaPath::kSortFree, without_sorting(), true), 1);
  EXPECT_EQ(emulator::counters().sorts, 0);
}

TEST_F(Embedding, TheSortedPathsOnlyAtomicsListTheRows) {
  train(emulated_target(), random_lookups({{9, 4}}, {0}, 50, 9), {});
  // The few others are those of the blocks that read the batch.
  EXPECT_LE(emulator::counters().global_atomics.total(), 9 + 4);
}

TEST_F(Embedding, RowsThatFitATeamsRegistersAndThoseThatDoNot) {
  for (const int64_t width : {6, 132, 256, 260}) {
    const Lookups lookups = random_lookups({{3, width}}, {0}, 20, 9);
    for (const Optimizer optimizer : {Optimizer::kRowwiseAdagrad, Optimizer::kLamb}) {
      const Training training{.options = {.optimizer = optimizer}, .with_owners = true, .steps = 2};
      const Trained expected = train(cpu_target("reference"), lookups, training);
      expect_close(train(emulated_target(), lookups, training), expected);
      expect_close(train(without_sorting(), lookups, training), expected);
    }
  }
}

TEST_F(Embedding, ARowWithThreeLevelsOfStretchesBesideRowsWithOne) {
  constexpr int64_t kStretch = 32'768;
  Lookups lookups{.tables = {{257, 1}}, .feature_tables = {0}};
  for (int64_t next = 0; next <= 2 * kStretch;) {
    lookups.add_bag(100, [&] { return std::min(next++, kStretch) / 128; });
  }
  expect_close(train(emulated_target(), lookups, {}), train(cpu_target("reference"), lookups, {}));
}

TEST_F(Embedding, UnpooledRowsAreWeightedAndMayStraddleFeatures) {
  Lookups lookups = random_lookups({{5, 6}, {7, 6}}, {0, 1, 0}, 3, 4);
  lookups.pooling = Pooling::kNone;
  const Training training{.weighted = true};
  expect_close(train(emulated_target(), lookups, training),
               train(cpu_target("reference"), lookups, training));
}

TEST_F(Embedding, HotKeysNeedUnderATenthOfAnOwnershipAtomicEach) {
  constexpr int64_t kLookups = 8192;
  constexpr int64_t kRows = 256;
  Random random(1);
  Lookups lookups{.tables = {{kRows, 4}}, .feature_tables = {0}};
  while (std::ssize(lookups.ids) < kLookups) {
    // Close to Zipf's law with an exponent of 1.
    lookups.add_bag(16, [&] { return std::llround(std::pow(kRows, std::abs(random.real()))) - 1; });
  }
  const Training training{.options = {.optimizer = Optimizer::kRowwiseAdagrad},
                          .with_owners = true};
  const Trained trained = train(without_sorting(), lookups, training);
  const int64_t claims = emulator::counters().global_atomics.cas;
  std::cout << claims << " ownership atomics for " << kLookups << " lookups\n";
  EXPECT_GE(claims, kRows / 2);
  EXPECT_LE(claims, kLookups / 10);
  expect_close(trained, train(cpu_target("reference"), lookups, training));
}

TEST_F(Embedding, KeysThatOverflowTheSeenTableStillHaveOneOwner) {
  const Lookups lookups = random_lookups({{6000, 1}}, {0}, 300, 32);
  const Training training{.with_owners = true};
  expect_close(train(without_sorting(), lookups, training),
               train(cpu_target("reference"), lookups, training));
}

TEST_F(Embedding, MoreFeaturesThanOneLaunchCanCarry) {
  const Lookups lookups = random_lookups({{5, 3}}, std::vector<int64_t>(100, 0), 1, 2);
  expect_close(train(emulated_target(), lookups, {}), train(cpu_target("reference"), lookups, {}));
}

class CountingAllocator final : public Allocator {
 public:
  explicit CountingAllocator(Allocator& inner) : inner_(inner) {}
  void* allocate(size_t bytes) override { return ++count, inner_.allocate(bytes); }
  void deallocate(void* data, size_t bytes) noexcept override { inner_.deallocate(data, bytes); }
  Device device() const override { return inner_.device(); }

  int count = 0;

 private:
  Allocator& inner_;
};

TEST_F(Embedding, AStepSortsBesideItsLookupAndAllocatesLittle) {
  const Lookups lookups = random_lookups({{90, 8}, {7, 8}}, {0, 1, 0}, 40, 9);
  for (Target target : {emulated_target(), without_sorting()}) {
    const bool sorts = target.context.deterministic;
    CountingAllocator allocator(*target.context.allocator);
    target.context.allocator = &allocator;
    const Array weights = Array(DType::kFloat32, {97 * 8}).fill([] { return 1; });
    const Array owners = Array(DType::kInt32, {97}).fill([] { return 0; });
    const Array out(DType::kFloat32, {40 * 24});
    emulator::reset_counters();
    const Batch batch = lookups.read(target, Array(DType::kInt64, {1}));
    EXPECT_EQ(emulator::counters().launches, 1);
    lookup(batch, {.weights = weights.view(kGpu), .out = out.view(kGpu), .precedes_update = true},
           target.context);
    EXPECT_EQ(emulator::counters().sorts, sorts ? 1 : 0);
    EXPECT_EQ(emulator::counters().streams.size(), sorts ? 2 : 1);
    EXPECT_EQ(emulator::counters().event_waits, sorts ? 2 : 0);
    update(batch, {},
           {.weights = weights.view(kGpu), .grad_out = out.view(kGpu), .owners = owners.view(kGpu)},
           target.context);
    EXPECT_EQ(emulator::counters().sorts, sorts ? 1 : 0);
    EXPECT_EQ(allocator.count, sorts ? 4 : 2);
  }
}

TEST_F(Embedding, AStepThatRepairsBadIdsNeverWaits) {
  const Array weights = Array::of(DType::kFloat32, {2}, {1, 2});
  const Array out(DType::kFloat32, {1});
  const Array owners = Array::of(DType::kInt32, {2}, {0, 0});
  const Lookups lookups{{{2, 1}}, {0}, Pooling::kSum, {1, 5}, {0, 2}};
  for (const Target& target : {emulated_target(), without_sorting()}) {
    const Batch batch = lookups.read(target, Array(DType::kInt64, {1}));
    lookup(batch, {.weights = weights.view(kGpu), .out = out.view(kGpu)}, target.context);
    update(batch, {.learning_rate = 0.25},
           {.weights = weights.view(kGpu), .grad_out = out.view(kGpu), .owners = owners.view(kGpu)},
           target.context);
  }
  EXPECT_EQ(emulator::counters().synchronisations, 0);
  EXPECT_TRUE(has_values(weights, {-0.125, 0.875}));
}

}  // namespace
}  // namespace rowfold::test

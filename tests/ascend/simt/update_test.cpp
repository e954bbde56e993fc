#include <emulator/control.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "ascend/simt/launch.h"
#include "ascend/simt/warp.h"
#include "draws.h"
#include "support/embedding.h"
#include "support/errors.h"
#include "updates.h"

namespace rowfold::test {
namespace {

namespace simt = ascend::simt;
using emulator::Order;
using enum Optimizer;
constexpr std::array kOrders{Order::kForward, Order::kReverse, Order::kShuffle};

static_assert(int(Pooling::kSum) == simt::kSum && int(Pooling::kMean) == simt::kMean &&
              int(Pooling::kNone) == simt::kNone);

void set_chip(int cores, int64_t ub_bytes) {
  npu::hardware().cores = cores;
  npu::hardware().ub_bytes = ub_bytes;
}

void use_atlas_350() {
  set_chip(56, 248 << 10);
}

class SimtUpdate : public testing::Test {
 protected:
  void SetUp() override {
    emulator::reset();
    set_chip(3, 8192);
  }
};

simt::Tables tables_of(const Lookups& lookups) {
  std::vector<simt::TableShape> shapes;
  for (const auto [rows, dim] : lookups.tables) shapes.push_back({rows, dim});
  return {shapes, lookups.feature_tables};
}

/// What a step did.
struct Seen {
  npu::ThreadCounts threads;
  int64_t vector_calls;
  std::array<std::vector<int>, 3> loads, stores;  ///< Of each word of the weights and states.
  int64_t flags_cleared;
  uint32_t num_skipped;
};

/// Compares a step on `given` with the reference's on `lookups`.
Seen check(const Lookups& lookups, const UpdateOptions& o, bool weighted, const Lookups& given) {
  SCOPED_TRACE(testing::Message() << "optimizer " << int(o.optimizer) << ", dim "
                                  << lookups.tables[0].dim << ", weighted " << weighted);
  const Batch batch = lookups.read(cpu_target("reference"));
  Random random(1);
  const auto any = [&] { return random.coarse(); };
  const Array grad = Array(DType::kFloat32, {batch.out_size()}).fill(any);
  const Array factors = weighted ? Array(DType::kFloat32, {batch.num_ids()}).fill(any) : Array();
  const auto expected = starting_arrays(lookups.tables, o.optimizer);
  update(batch, o,
         {expected[0].view(), expected[1].view(), expected[2].view(), grad.view(), factors.view()});

  const simt::Tables tables = tables_of(given);
  const Array ids = Array::of(given.index_dtype, {std::ssize(given.ids)}, given.ids);
  const Array offsets = Array::of(given.index_dtype, {std::ssize(given.offsets)}, given.offsets);
  const auto actual = starting_arrays(given.tables, o.optimizer);
  const auto watch = [&](int i) { return npu::Watch(actual[i].view().data, actual[i].size()); };
  const npu::Watch arrays[] = {watch(0), watch(1), watch(2)};
  std::vector<uint32_t> flags(tables.total_rows);
  const npu::Watch owners(flags.data(), tables.total_rows);
  const npu::Memory workspace(simt::workspace_bytes(tables, ids.size()));

  Seen seen{};
  npu::thread_counts() = {};
  simt::launch_update(chip(), tables, step_options(o),
                      {.features = tables.features.data(),
                       .num_ids = ids.size(),
                       .batch_size = (offsets.size() - 1) / std::ssize(tables.features),
                       .index_bytes = given.index_dtype == DType::kInt32 ? 4 : 8,
                       .pooling = int(given.pooling),
                       .frozen_row = o.frozen_row,
                       .ids = ids.view().data,
                       .offsets = offsets.view().data,
                       .grad_out = grad.view().data,
                       .sample_weights = factors.view().data,
                       .weights = arrays[0].address,
                       .first_state = arrays[1].address,
                       .second_state = arrays[2].address,
                       .owners = owners.address,
                       .num_skipped = &seen.num_skipped,
                       .workspace = workspace.data()},
                      nullptr);
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], summation_noise(DType::kFloat32))) << i;
    seen.loads[i] = arrays[i].loads;
    seen.stores[i] = arrays[i].stores;
  }
  EXPECT_EQ(std::ranges::count(flags, 0), tables.total_rows);
  seen.threads = npu::thread_counts();
  seen.vector_calls = npu::counts().vector_calls;
  seen.flags_cleared = std::reduce(owners.stores.begin(), owners.stores.end());
  return seen;
}

Seen check(const Lookups& lookups, const UpdateOptions& options, bool weighted = false) {
  const Seen seen = check(lookups, options, weighted, lookups);
  EXPECT_EQ(seen.num_skipped, 0);
  return seen;
}

enum class Ids : uint8_t { kAdjacent, kShuffled };

/// Exactly `times` lookups of each of `used` rows, which are evenly spaced, in bags of 16.
Lookups repeated(Table table, int64_t used, int64_t times, Ids order) {
  std::vector<int64_t> ids(used * times);
  Random random(3);
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    ids[i] = i / times * (table.rows / used);
    if (order == Ids::kShuffled) std::swap(ids[i], ids[random.below(i + 1)]);
  }
  Lookups lookups{{table}, {0}};
  for (int64_t next = 0; next < std::ssize(ids);) {
    lookups.add_bag(std::min<int64_t>(16, std::ssize(ids) - next), [&] { return ids[next++]; });
  }
  return lookups;
}

TEST_F(SimtUpdate, EveryOptimizerAndPooling) {
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean, Pooling::kNone}) {
    // Two features share a table, and no feature uses the second.
    const int64_t dim = pooling == Pooling::kNone ? 5 : 37;
    Lookups lookups = random_lookups({{9, 5}, {3, 5}, {400, dim}}, {0, 2, 0}, 20, 9);
    lookups.pooling = pooling;
    for (const Optimizer optimizer : kOptimizers) {
      check(lookups, plain(optimizer));
      check(lookups, with_everything(optimizer), true);
    }
  }
}

TEST_F(SimtUpdate, RandomChipsBatchesAndSchedules) {
  for_each_seed(40, [](Dice& dice) {
    set_chip(dice.pick({1, 2, 5}), dice.pick({8192, 248 << 10}));
    emulator::set_order(kOrders[dice.below(kOrders.size())], dice.below(1000));
    const auto table = [&] { return Table{dice.pick({3, 20, 300}), dice.around({1, 8, 32, 64})}; };
    Lookups lookups =
        random_lookups({table(), table()}, {dice.below(2), 1}, dice.around({1, 16, 40}), 12);
    lookups.pooling = dice.pick({Pooling::kSum, Pooling::kMean});
    lookups.index_dtype = dice.pick({DType::kInt32, DType::kInt64});
    const Optimizer optimizer = kOptimizers[dice.below(kOptimizers.size())];
    check(lookups, dice.flip() ? plain(optimizer) : with_everything(optimizer), dice.flip());
  });
}

TEST_F(SimtUpdate, ARowsListMayBeJustFullOrOverflow) {
  for (const Order order : kOrders) {
    emulator::set_order(order);
    const auto float_adds = [](int64_t times, Ids ids) {
      return check(repeated({7, 3}, 7, times, ids), plain(kSgd), true).threads.float_adds;
    };
    EXPECT_EQ(float_adds(1 + simt::kMostListed, Ids::kShuffled), 0);
    EXPECT_EQ(float_adds(2 + simt::kMostListed, Ids::kShuffled), 7 * 3);
    // A warp adds 32 lookups of a hot row together, wherever they are in the batch.
    for (const Ids ids : {Ids::kAdjacent, Ids::kShuffled}) {
      EXPECT_EQ(float_adds(1 + simt::kMostListed + 10 * simt::kLanes, ids), 7 * 3 * 10);
    }
  }
}

TEST_F(SimtUpdate, ARowMayBeRepeatedInEveryBlock) {
  emulator::set_order(Order::kShuffle);
  Lookups lookups = repeated({2, 3}, 2, 4200, Ids::kShuffled);
  lookups.pooling = Pooling::kMean;
  EXPECT_EQ(check(lookups, plain(kAdam), true).stores[0], std::vector<int>(6, 1));
}

TEST_F(SimtUpdate, KeysThatOverflowTheSeenTableStillHaveOneOwner) {
  set_chip(2, 248 << 10);  // The first core takes two blocks.
  emulator::set_order(Order::kShuffle);
  const Seen seen = check(repeated({4200, 1}, 4200, 2, Ids::kShuffled), plain(kAdagrad));
  EXPECT_EQ(seen.stores[0], std::vector<int>(4200, 1));
}

TEST_F(SimtUpdate, OnlyAWarpsLeaderAsksTheBlockAndOnlyTheBlocksFirstAsksTheRow) {
  for (const Order order : kOrders) {
    emulator::set_order(order);
    const Seen seen = check(repeated({1, 1}, 1, 1024, Ids::kAdjacent), plain(kSgd));
    EXPECT_EQ(seen.threads.ub_atomics, 1024 / simt::kLanes);
    EXPECT_EQ(seen.threads.swaps, 1);
  }
}

/// The plain form: every lookup tries its row's flag, and adds each element of its gradient.
npu::ThreadCounts count_plain_form(const Lookups& lookups) {
  const auto [rows, dim] = lookups.tables[0];
  std::vector<uint32_t> flags(rows);
  std::vector<float> sums(rows * dim);
  npu::thread_counts() = {};
  npu::launch(1, [&] {
    npu::run_threads(simt::kLanes, [&] {
      for (size_t i = threadIdx.x; i < lookups.ids.size(); i += simt::kLanes) {
        const auto row = static_cast<int64_t>(lookups.ids[i]);
        asc_atomic_cas(&flags[row], 0, 1);
        for (int64_t column = 0; column < dim; ++column) {
          asc_atomic_add(&sums[row * dim + column], 1.0F);
        }
      }
    });
  });
  return npu::thread_counts();
}

// The table in docs/ascend.md. The counts vary a little with the order in which cores run.
TEST_F(SimtUpdate, EightLookupsARowNeedAnEighthOfTheAtomics) {
  use_atlas_350();
  constexpr int64_t kRows = 2048;
  const Table table{2 * kRows, 32};
  Random random(5);
  const auto drawn = [&](auto draw) {
    Lookups lookups{{table}, {0}};
    while (std::ssize(lookups.ids) < 8 * kRows) lookups.add_bag(16, draw);
    return lookups;
  };
  const Lookups even = drawn([&] { return random.below(kRows); });
  const Lookups skewed = drawn([&] {
    return std::floor(std::pow(kRows + 1, double(random.below(1 << 20)) / (1 << 20))) - 1;
  });
  const npu::ThreadCounts before = count_plain_form(even);
  EXPECT_EQ(before.global_atomics(), 540'672);

  const auto expect = [&](const char* name, const Lookups& lookups, double all, double on_flags) {
    const npu::ThreadCounts after = check(lookups, plain(kSgd)).threads;
    std::cout << name << ": " << after.global_atomics() << " global atomics (" << after.swaps
              << " on flags, " << after.float_adds << " on floats), against the plain form's "
              << before.global_atomics() << " (" << before.swaps << " on flags)\n";
    EXPECT_LE(8 * after.global_atomics(), before.global_atomics()) << name;
    EXPECT_NEAR(double(after.global_atomics()), all, 0.05 * all) << name;
    EXPECT_NEAR(double(after.swaps), on_flags, 0.05 * on_flags) << name;
  };
  expect("adjacent", repeated(table, kRows, 8, Ids::kAdjacent), 4600, 2048);
  expect("shuffled", repeated(table, kRows, 8, Ids::kShuffled), 22'000, 7400);
  expect("drawn evenly", even, 22'000, 7100);
  expect("drawn by Zipf's law", skewed, 29'600, 4100);
}

TEST_F(SimtUpdate, EachRowAndItsStateAreReadAndWrittenOnce) {
  constexpr int64_t kRows = 300;
  for (const Optimizer optimizer : kOptimizers) {
    const Seen seen = check(repeated({kRows, 12}, kRows / 3, 8, Ids::kShuffled), plain(optimizer));
    for (size_t i = 0; i < seen.loads.size(); ++i) {
      std::vector<int> once_if_used(seen.loads[i].size());
      for (size_t word = 0; word < once_if_used.size(); ++word) {
        once_if_used[word] = word * kRows / once_if_used.size() % 3 == 0;
      }
      EXPECT_EQ(seen.loads[i], once_if_used) << i;
      EXPECT_EQ(seen.stores[i], once_if_used) << i;
    }
  }
}

TEST_F(SimtUpdate, ClearingIsInProportionToTheBatch) {
  const auto cleared = [](int64_t rows, int64_t used) {
    return check(repeated({rows, 1}, used, 8, Ids::kShuffled), plain(kSgd)).flags_cleared;
  };
  EXPECT_EQ(cleared(1000, 50), 50);
  EXPECT_EQ(cleared(100'000, 50), 50);
  EXPECT_EQ(cleared(100'000, 200), 200);
  // A table with no more rows than the batch has ids is swept.
  EXPECT_EQ(cleared(401, 50), 50);
  EXPECT_EQ(cleared(400, 50), 400);
}

TEST_F(SimtUpdate, EachCallCoversAWholeBuffer) {
  set_chip(1, 248 << 10);
  const auto step = [](Optimizer optimizer, int64_t rows) {
    return check(repeated({rows, 16}, rows, 1, Ids::kShuffled), plain(optimizer));
  };
  EXPECT_EQ(step(kSgd, 400).vector_calls, 1);
  const Seen one = step(kRowwiseAdagrad, 1), many = step(kRowwiseAdagrad, 400);
  EXPECT_EQ(many.vector_calls, 5);
  EXPECT_EQ(many.threads.calls, one.threads.calls);
}

TEST_F(SimtUpdate, TheWidestRowFillsABuffer) {
  use_atlas_350();
  check(repeated({2, 6144}, 2, 2, Ids::kShuffled), plain(kAdam));
  EXPECT_TRUE(throws("dim must be at most 6144",
                     [] { check(repeated({2, 6145}, 2, 2, Ids::kShuffled), plain(kAdam)); }));
}

TEST_F(SimtUpdate, ABatchMayHaveNoIdsOrOnlyTheFrozenRow) {
  EXPECT_EQ(check(random_lookups({{4, 3}}, {0}, 5, 0), plain(kAdam)).threads.calls, 0);
  Lookups frozen{{{4, 3}}, {0}};
  frozen.add_bag(40, [] { return 2; });
  EXPECT_EQ(check(frozen, with_everything(kAdam)).stores[0], std::vector<int>(12));
}

TEST_F(SimtUpdate, BadIdsAndOffsetsAreSkippedAndCounted) {
  for (const Pooling pooling : {Pooling::kSum, Pooling::kMean}) {
    const auto skipped = [&](std::vector<double> ids, std::vector<double> offsets) {
      const Lookups good{{{4, 3}, {4, 3}}, {0}, pooling, {1, 3, 1}, {0, 2, 3, 3}};
      const Lookups bad{good.tables, {0}, pooling, std::move(ids), std::move(offsets)};
      return check(good, plain(kAdagrad), false, bad).num_skipped;
    };
    EXPECT_EQ(skipped({1, 3, 1, -1, 4, 0x1p31, 0x1p32}, {0, 2, 3, 7}), 4);
    EXPECT_EQ(skipped({0, 1, 3, 1, 2, 2}, {1, 3, 4, 4}), 3);
    // This bag has no length to take a mean over.
    EXPECT_EQ(skipped({1, 3, 1, 2, 0}, {0, 2, 3, 6}), 2);
    EXPECT_EQ(skipped({1, 3, 1, 2, 0}, {0, 2, 3, 0x1p40}), 2);
  }
}

TEST_F(SimtUpdate, ATableMayHaveMoreThanTwoToThe32Elements) {
  constexpr int64_t kRows = int64_t{1} << 26, kDim = 65, kBytes = kRows * (kDim + 1) * 4;
  // Only the pages that are touched take memory.
  void* const zeros = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) GTEST_SKIP() << "the system does not overcommit memory";
  auto* const weights = static_cast<float*>(zeros);
  const simt::Tables tables({{kRows, kDim}}, {0});
  const std::array<int32_t, 2> ids{kRows - 1, kRows - 1}, offsets{0, 2};
  const std::vector<float> grad(kDim, 1);
  const npu::Memory workspace(simt::workspace_bytes(tables, 2));
  simt::launch_update(chip(), tables, {.learning_rate = 1},
                      {.features = tables.features.data(),
                       .num_ids = 2,
                       .batch_size = 1,
                       .index_bytes = 4,
                       .ids = ids.data(),
                       .offsets = offsets.data(),
                       .grad_out = grad.data(),
                       .weights = weights,
                       .owners = weights + kRows * kDim,
                       .workspace = workspace.data()},
                      nullptr);
  EXPECT_EQ(std::count(weights + (kRows - 1) * kDim, weights + kRows * kDim, -2), kDim);
  munmap(zeros, kBytes);
}

TEST_F(SimtUpdate, BadArgumentsAreRefused) {
  const auto describes = [](const char* text, simt::TableShape shape, std::vector<int64_t> used) {
    return throws(text, [&] { simt::Tables({{4, 3}, shape}, used); });
  };
  EXPECT_TRUE(describes("all together under 2^31", {INT32_MAX, 1}, {0}));
  EXPECT_TRUE(describes("a row must have", {4, 0}, {0}));
  EXPECT_TRUE(describes("must be a feature", {4, 3}, {}));
  EXPECT_TRUE(describes("must lie in [0, 2)", {4, 3}, {2}));

  const simt::Tables tables({{4, 3}, {4, 5}}, {0, 1});
  const npu::Memory memory(4096);
  uint8_t* const at = memory.data();
  const auto refuses = [&](const char* text, const ascend::StepOptions& options, auto change) {
    simt::UpdateLaunch args{at, 1, 1, 8, simt::kSum, -1, at, at, at, nullptr, at};
    args.owners = args.workspace = at;
    change(args);
    return throws(text, [&] { simt::launch_update(chip(), tables, options, args, nullptr); });
  };
  npu::thread_counts() = {};
  EXPECT_TRUE(refuses("optimizer must be", {int(kLamb)}, [](auto&) {}));
  EXPECT_TRUE(refuses("first_state is missing", {ascend::kAdagrad}, [](auto&) {}));
  EXPECT_TRUE(refuses("takes no second_state", {}, [&](auto& a) { a.second_state = at; }));
  EXPECT_TRUE(refuses("owners is missing", {}, [](auto& a) { a.owners = nullptr; }));
  EXPECT_TRUE(refuses("64-byte line", {}, [&](auto& a) { a.workspace = at + 4; }));
  EXPECT_TRUE(refuses("num_ids must be", {}, [](auto& a) { a.num_ids = -1; }));
  EXPECT_TRUE(refuses("batch_size must be", {}, [](auto& a) { a.batch_size = 0; }));
  EXPECT_TRUE(refuses("index_bytes must be", {}, [](auto& a) { a.index_bytes = 2; }));
  EXPECT_TRUE(refuses("pooling must be", {}, [](auto& a) { a.pooling = 3; }));
  EXPECT_TRUE(refuses("without pooling", {}, [](auto& a) { a.pooling = simt::kNone; }));
  EXPECT_TRUE(refuses("frozen_row must be", {}, [](auto& a) { a.frozen_row = 4; }));
  EXPECT_EQ(npu::thread_counts().calls, 0);
}

}  // namespace
}  // namespace rowfold::test

#include "core/host/shares.h"

#include <algorithm>
#include <map>
#include <span>

#include "support/allocator.h"
#include "support/embedding.h"

namespace rowfold::test {
namespace {

using Positions = std::map<NodeId, std::vector<uint32_t>>;

// Also checks that no row is in two shares, and that only repeated rows are listed as such.
Positions positions_in(Shares& shares) {
  Positions found;
  for (int64_t i = 0; i < shares.count; ++i) {
    const SplitShare share = shares.split(i, 0);
    Positions own;
    for (const KeyedLookup& one : std::span(share.repeats, share.num_repeats)) {
      own[share.rows[one.key]].push_back(one.lookup.position);
    }
    EXPECT_EQ(std::ssize(own), share.num_repeated_rows);
    EXPECT_LE(share.num_repeated_rows * share.slot->dim, shares.most_repeated);
    for (const auto& [id, positions] : own) EXPECT_GT(positions.size(), 1);
    for (int64_t j = 0; j < share.num_singles; ++j) {
      const NodeId id = share.rows[share.num_repeated_rows + j];
      EXPECT_TRUE(own.insert({id, {share.singles[j].lookup.position}}).second);
    }
    found.merge(own);
    EXPECT_TRUE(own.empty());
  }
  return found;
}

Positions positions_in(const Lookups& lookups) {
  Positions all;
  for (size_t i = 0; i < lookups.ids.size(); ++i) {
    all[static_cast<NodeId>(lookups.ids[i])].push_back(i);
  }
  return all;
}

// Returns the number of shares.
int64_t check_shares(const Lookups& lookups, int threads) {
  const Target target = cpu_target("reference");
  const Batch batch = lookups.read(target);
  const Context context{threads, target.context.allocator};
  const HotRows hot(batch.plan().view, context);
  EXPECT_EQ(hot.view.num_rows, 0);
  Shares shares(batch.plan().view, hot, context);
  EXPECT_TRUE(positions_in(shares) == positions_in(lookups));
  return shares.count;
}

TEST(Shares, DealATableOnlyForOtherThreads) {
  for (const int64_t rows : {3, 30'000, 1 << 20}) {
    const Lookups lookups = random_lookups({{rows, 1}}, {0}, 5000, 20);
    EXPECT_EQ(check_shares(lookups, 1), 1);
    EXPECT_GE(check_shares(lookups, 3), 3);
  }
}

TEST(Shares, CopeWithIdsThatAllHashToOneShare) {
  Lookups lookups{.tables = {{1 << 23, 1}}, .feature_tables = {0}};
  for (int repeat = 0; repeat < 2; ++repeat) {
    uint32_t id = 0;
    lookups.add_bag(12'000, [&] {
      while ((++id >> 6) * 0x9e3779b1U >> 26 != 0) continue;
      return id;
    });
  }
  EXPECT_GT(check_shares(lookups, 3), 1);
}

TEST(Shares, NeedNoMoreMemoryForALargerTable) {
  const auto peak = [](int64_t rows) {
    CheckedAllocator allocator;
    const Batch batch = random_lookups({{rows, 1}}, {0}, 500, 20).read(cpu_target("reference"));
    const HotRows hot(batch.plan().view, {1, &allocator});
    const Shares shares(batch.plan().view, hot, {1, &allocator});
    return allocator.peak_bytes();
  };
  EXPECT_EQ(peak(kMaxTableRows), peak(20'000));
}

TEST(Shares, LeaveOutTheLookupsOfAHotRow) {
  constexpr int64_t kHot = 77;
  Random random(1);
  Lookups lookups{.tables = {{1 << 30, 147}}, .feature_tables = {0}};
  for (int bag = 0; bag < 1000; ++bag) {
    lookups.add_bag(20, [&] { return random.below(10) == 0 ? random.below(1 << 30) : kHot; });
  }
  const Batch batch = lookups.read(cpu_target("reference"));
  HotRows hot(batch.plan().view, {});
  ASSERT_EQ(hot.view.num_rows, 1);
  EXPECT_EQ(hot.view.rows[0].id, kHot);
  std::vector<uint16_t> numbers(LookupRun::kMostLookups);
  for (int64_t run = 0; run < hot.view.num_runs; ++run) hot.split(run, numbers.data());
  Shares shares(batch.plan().view, hot, {});
  Positions expected = positions_in(lookups);
  expected.erase(kHot);
  EXPECT_TRUE(positions_in(shares) == expected);
}

}  // namespace
}  // namespace rowfold::test

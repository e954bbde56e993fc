#include "core/host/shares.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

// A table with more lookups, or with more numbers in the sums of its repeated rows, is dealt.
constexpr int64_t kMostLookups = 1 << 17;
constexpr int64_t kMostSummed = 1 << 22;
constexpr int64_t kDealtLookups = 1 << 12;
// In a large table, runs of 64 rows go to one share: they share their page tables' entries, and
// their row-wise state shares cache lines, which two threads should not both be writing.
constexpr int kNeighborBits = 6;
constexpr int64_t kLargeTableRows = 1 << 12;
constexpr int64_t kWidestVector = 16;
constexpr int64_t kAhead = 16;
static_assert(kAhead <= kPlanPadding);

// In a hash table: 0 for an empty place, 1 for a row that was seen once, or else 2 + its number.
struct Sighting {
  uint32_t id;
  uint32_t state;
};

int64_t places_for(int64_t lookups, int64_t rows) {
  return std::min(rows, static_cast<int64_t>(std::bit_ceil<uint64_t>(lookups * 3 / 2 + 2)));
}

int64_t most_summed(int64_t lookups, const Slot& slot) {
  return std::min(lookups / 2, slot.rows) * round_up(slot.dim, kWidestVector);
}

// No branch could foresee what kind of row a lookup has, and a store to an address that depends on
// that can hold up every later load. So each block's lookups are first marked in a word.
constexpr int64_t kBlock = 64;

template <class F>
void for_each_mark(uint64_t marks, const F& f) {
  for (; marks != 0; marks &= marks - 1) f(std::countr_zero(marks));
}

// Replaces each key by its row's place in `seen`, and returns how many rows are repeated. If
// kDirect there is a place for each row.
template <bool kDirect>
[[gnu::noinline]] uint32_t find_repeats(KeyedLookup* lookups, int64_t size, Sighting* seen,
                                        uint64_t places, NodeId* repeated) {
  const int shift = 32 - std::countr_zero(places);
  const auto home = [=](uint32_t id) { return kDirect ? id : id * 0x85ebca6bU >> shift; };
  uint32_t count = 0;
  uint32_t next[] = {lookups[0].key, lookups[1].key};
  for (KeyedLookup* block = lookups; size > 0; block += kBlock, size -= kBlock) {
    uint64_t seconds = 0;
    const int64_t length = std::min(kBlock, size);
    for (int64_t i = 0; i < length; ++i) {
      const uint32_t id = std::exchange(next[0], std::exchange(next[1], block[i + 2].key));
      __builtin_prefetch(seen + home(block[i + kAhead].key), 1);
      uint32_t place = home(id);
      while (!kDirect && uint64_t{seen[place].id ^ id} * seen[place].state != 0) [[unlikely]] {
        place = (place + 1) & (places - 1);
      }
      const uint32_t state = seen[place].state;
      seen[place].id = id;
      block[i].key = place;
      seen[place].state = state + static_cast<uint32_t>(state < 2);
      seconds = 2 * seconds + static_cast<uint64_t>(state == 1);
    }
    for_each_mark(seconds, [&](int bit) {
      Sighting& row = seen[block[length - 1 - bit].key];
      repeated[count] = static_cast<NodeId>(row.id);
      row.state = 2 + count++;
    });
  }
  return count;
}

}  // namespace

struct Shares::TableRuns {
  std::vector<const LookupRun*> runs;
  int64_t lookups = 0;
  int64_t first_share = 0;
  uint64_t num_shares = 0;

  const Slot& slot() const { return *runs[0]->slot; }
  int64_t cost() const { return runs.empty() ? 0 : update_cost(lookups, slot().dim); }
};

struct Shares::Share {
  const TableRuns* table;
  int64_t size = 0;
  KeyedLookup* dealt = nullptr;  // Null for a whole table.
};

struct Shares::Workspace {
  Buffer<KeyedLookup> repeats;
  Buffer<KeyedLookup> singles;
  Buffer<NodeId> rows;
  Buffer<Sighting> seen;
};

template <class F>
void Shares::for_each_cold(const LookupRun& run, const F& f) const {
  if (run.num_hot_rows > 0) {
    for (const KeyedLookup& one : std::span(hot_.cold_of(run), run.num_cold)) f(one);
    return;
  }
  const NodeId* const ids = batch_.ids;
  const int64_t* const offsets = batch_.offsets;
  const int64_t last = run.end;
  for (int64_t i = run.begin, bag = batch_.bag_of(i); i < last; ++bag) {
    for (const int64_t end = std::min(offsets[bag + 1], last); i < end; ++i) {
      f({static_cast<uint32_t>(ids[i]), {static_cast<uint32_t>(bag), static_cast<uint32_t>(i)}});
    }
  }
}

Shares::Shares(const BatchView& batch, const HotRows& hot, const Context& context)
    : batch_(batch), hot_(hot), tables_(batch.num_tables) {
  int64_t total = 0;
  for (const LookupRun& run : std::span(hot.view.runs, hot.view.num_runs)) {
    tables_[run.slot->table].runs.push_back(&run);
    tables_[run.slot->table].lookups += run.num_cold;
    total += update_cost(run.num_cold, run.slot->dim);
  }
  threads = threads_for(total, context.threads);
  for (TableRuns& table : tables_) {
    if (table.lookups == 0) continue;
    int64_t wanted = ceil_div(most_summed(table.lookups, table.slot()), kMostSummed);
    if (table.lookups > kMostLookups) wanted = std::max(wanted, table.lookups / kDealtLookups);
    // Whole, it would keep the other threads waiting.
    if (const int64_t load = table.cost() * 4 * threads / total; load > 4) {
      wanted = std::max(wanted, load / 2);
    }
    table.first_share = std::ssize(shares_);
    table.num_shares = std::clamp<int64_t>(wanted, 1, table.slot().rows);
    shares_.insert(shares_.end(), table.num_shares, {&table, table.lookups});
  }
  deal(context);
  std::ranges::sort(shares_, std::greater{},
                    [](const Share& s) { return update_cost(s.size, s.table->slot().dim); });
  count = std::ssize(shares_);
  threads = static_cast<int>(std::clamp<int64_t>(count, 1, threads));

  int64_t size = 0;
  int64_t places = 0;
  for (const Share& share : shares_) {
    size = std::max(size, share.size + kPlanPadding);
    places = std::max(places, places_for(share.size, share.table->slot().rows));
    most_repeated = std::max(most_repeated, most_summed(share.size, share.table->slot()));
  }
  Allocator& memory = *context.allocator;
  for (int i = 0; i < threads; ++i) {
    workspaces_.push_back({{memory, size}, {memory, size}, {memory, size}, {memory, places}});
  }
}

// Here, so that no instruction set's code holds a copy.
Shares::~Shares() = default;

// A counting sort, in which each thread has a part of the runs.
void Shares::deal(const Context& context) {
  std::vector<const LookupRun*> runs;
  int64_t total = 0;
  for (const TableRuns& table : tables_) {
    if (table.num_shares < 2) continue;
    runs.insert(runs.end(), table.runs.begin(), table.runs.end());
    total += table.lookups + static_cast<int64_t>(table.num_shares) * kPlanPadding;
  }
  if (runs.empty()) return;
  dealt_ = Buffer<KeyedLookup>(*context.allocator, total);
  const int parts = threads_for(total * 64, threads);
  // Padded, so that no two threads' cursors share a cache line.
  const int64_t stride = std::ssize(shares_) + 16;
  std::vector<int64_t> cursors(parts * stride);
  const auto for_each_lookup = [&](const auto& f) {
    parallel_for(parts, parts, [&](int64_t first, int64_t last, int) {
      for (int64_t part = first; part < last; ++part) {
        for (size_t i = part * runs.size() / parts; i < (part + 1) * runs.size() / parts; ++i) {
          const TableRuns& table = tables_[runs[i]->slot->table];
          const int shift = table.slot().rows >= kLargeTableRows ? kNeighborBits : 0;
          int64_t* const of_table = cursors.data() + part * stride + table.first_share;
          for_each_cold(*runs[i], [=, shares = table.num_shares](const KeyedLookup& one) {
            const uint32_t hash = (one.key >> shift) * 0x9e3779b1U;
            f(of_table[hash * shares >> 32], one);
          });
        }
      }
    });
  };
  for_each_lookup([](int64_t& size, const KeyedLookup&) { ++size; });
  int64_t next = 0;
  for (int64_t i = 0; i < std::ssize(shares_); ++i) {
    if (shares_[i].table->num_shares < 2) continue;
    const int64_t first = next;
    for (int part = 0; part < parts; ++part) {
      next += std::exchange(cursors[part * stride + i], next);
    }
    shares_[i].dealt = dealt_.data() + first;
    shares_[i].size = next - first;
    next += kPlanPadding;
  }
  for_each_lookup([out = dealt_.data()](int64_t& cursor, const KeyedLookup& one) {
    // There are too many shares for the processor to follow them itself.
    __builtin_prefetch(out + cursor + kAhead, 1);
    out[cursor++] = one;
  });
}

SplitShare Shares::split(int64_t share, int thread) {
  const auto [table, size, dealt] = shares_[share];
  const Workspace& space = workspaces_[thread];
  KeyedLookup* const all = dealt != nullptr ? dealt : space.repeats.data();
  if (dealt == nullptr) {
    KeyedLookup* next = all;
    for (const LookupRun* run : table->runs) {
      for_each_cold(*run, [&](const KeyedLookup& one) { *next++ = one; });
    }
  }
  std::fill_n(all + size, kPlanPadding, KeyedLookup{});
  const int64_t places = places_for(size, table->slot().rows);
  Sighting* const seen = space.seen.data();
  std::memset(seen, 0, places * sizeof(Sighting));
  NodeId* const rows = space.rows.data();
  const uint32_t repeated = places == table->slot().rows
                                ? find_repeats<true>(all, size, seen, places, rows)
                                : find_repeats<false>(all, size, seen, places, rows);
  KeyedLookup* const singles = space.singles.data();
  int64_t num_repeats = 0;
  int64_t num_singles = 0;
  for (int64_t first = 0; first < size; first += kBlock) {
    const KeyedLookup* const block = all + first;
    const int64_t length = std::min(kBlock, size - first);
    uint64_t marks = 0;
    for (int64_t i = length - 1; i >= 0; --i) {
      marks = 2 * marks + static_cast<uint64_t>(seen[block[i].key].state == 1);
    }
    for_each_mark(marks, [&](int i) {
      rows[repeated + num_singles] = static_cast<NodeId>(seen[block[i].key].id);
      singles[num_singles++] = block[i];
    });
    for_each_mark(~marks & ~uint64_t{0} >> (kBlock - length), [&](int i) {
      all[num_repeats++] = {seen[block[i].key].state - 2, block[i].lookup};
    });
  }
  const auto pad = [](KeyedLookup* list, int64_t length) {
    std::fill_n(list + length, kPlanPadding, length > 0 ? list[length - 1] : KeyedLookup{});
  };
  pad(all, num_repeats);
  pad(singles, num_singles);
  std::fill_n(rows + repeated + num_singles, kPlanPadding, 0);
  return {&table->slot(), rows, repeated, all, num_repeats, singles, num_singles};
}

}  // namespace rowfold

#include "core/host/hot_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

constexpr int64_t kLeastCost = 24 << 20;
constexpr int64_t kSamples = 2048;
// Each run clears a sum for every hot row, and those sums are added up afterwards.
constexpr int64_t kMostHotRows = 256;
// Splitting pays if the hot rows have one in this many lookups.
constexpr int64_t kLeastShare = 4;

constexpr int kPlaceBits = 12;
constexpr uint32_t kPlaces = 1 << kPlaceBits;

uint32_t place_of(NodeId id) {
  return static_cast<uint32_t>(id) * 0x85ebca6bU >> (32 - kPlaceBits);
}

struct Tally {
  NodeId id;
  int32_t count;
};

}  // namespace

// One table's hot rows. Of two that hash to one place, only the hotter is hot.
struct HotRows::Finder {
  std::vector<LookupRun*> runs;
  int64_t lookups = 0;
  int64_t count = 0;
  std::array<NodeId, kMostHotRows> ids;
  std::array<uint8_t, kPlaces> numbers;  // 0 is also an empty place, where no id matches ids[0].

  void sample(const NodeId* batch_ids) {
    const int64_t step =
        ceil_div(lookups, kSamples) | 1;  // Odd, to keep out of step with the bags.
    std::array<Tally, kPlaces> tallies{};
    int64_t skip = 0;
    for (const LookupRun* run : runs) {
      int64_t i = run->begin + skip;
      for (; i < run->end; i += step) {
        uint32_t place = place_of(batch_ids[i]);
        while (tallies[place].count > 0 && tallies[place].id != batch_ids[i]) ++place %= kPlaces;
        tallies[place] = {batch_ids[i], tallies[place].count + 1};
      }
      skip = i - run->end;
    }
    // Not ranges::remove_if: Clang before 16 cannot compile libstdc++'s subrange.
    const auto is_single = [](Tally t) { return t.count < 2; };
    const std::span repeated(tallies.begin(),
                             std::remove_if(tallies.begin(), tallies.end(), is_single));
    std::ranges::sort(repeated, std::greater{},
                      [](Tally t) { return int64_t{t.count} << 32 | t.id; });
    // A row's first sighting is no evidence: every sampled row has one.
    if (take(repeated) * step * kLeastShare < lookups) count = 0;
  }

  // Returns how often the rows that it took were seen again.
  int64_t take(std::span<const Tally> hottest) {
    numbers.fill(0);
    int64_t repeats = 0;
    for (const Tally tally : hottest) {
      const uint32_t place = place_of(tally.id);
      if (count == kMostHotRows) break;
      if (count > 0 && place_of(ids[numbers[place]]) == place) continue;
      numbers[place] = static_cast<uint8_t>(count);
      ids[count++] = tally.id;
      repeats += tally.count - 1;
    }
    return repeats;
  }
};

HotRows::HotRows(const BatchView& batch, const Context& context)
    : batch_(batch), finder_of_(batch.num_tables, -1) {
  std::vector<int64_t> lookups(batch.num_tables);
  std::vector<int64_t> costs(batch.num_tables);
  for (const Slot& slot : std::span(batch.slots, batch.num_slots)) {
    const int64_t first = batch.offsets[slot.bag_begin];
    const int64_t size = batch.offsets[slot.bag_end] - first;
    lookups[slot.table] += size;
    costs[slot.table] += update_cost(size, slot.dim);
    for (int64_t i = 0, runs = ceil_div(size, LookupRun::kMostLookups); i < runs; ++i) {
      const int64_t begin = first + size * i / runs;
      const int64_t end = first + size * (i + 1) / runs;
      runs_.push_back({&slot, begin, end, end - begin});
    }
  }
  finders_.reserve(std::ranges::count_if(costs, [](int64_t n) { return n >= kLeastCost; }));
  for (LookupRun& run : runs_) {
    const int64_t table = run.slot->table;
    if (costs[table] < kLeastCost) continue;
    if (finder_of_[table] < 0) {
      finder_of_[table] = std::ssize(finders_);
      finders_.emplace_back().lookups = lookups[table];
    }
    finders_[finder_of_[table]].runs.push_back(&run);
  }
  const int threads = threads_for(std::ssize(finders_) * kSamples * 128, context.threads);
  parallel_for(std::ssize(finders_), threads, [&](int64_t first, int64_t last, int) {
    for (int64_t i = first; i < last; ++i) finders_[i].sample(batch.ids);
  });

  int64_t sums = 0;
  for (const Finder& finder : finders_) {
    for (int64_t i = 0; i < finder.count; ++i) {
      rows_.push_back({finder.runs[0]->slot, finder.ids[i], sums + i, std::ssize(finder.runs),
                       finder.count + 1});
    }
    if (finder.count == 0) continue;
    for (LookupRun* run : finder.runs) {
      run->num_hot_rows = finder.count;
      run->first_sum = sums;
      sums += finder.count + 1;
    }
  }
  if (sums > 0) cold_ = Buffer<KeyedLookup>(*context.allocator, batch.num_ids);
  view = {runs_.data(), std::ssize(runs_), rows_.data(), std::ssize(rows_), sums};
}

// Here, so that no instruction set's code holds a copy.
HotRows::~HotRows() = default;

void HotRows::split(int64_t run, uint16_t* numbers) {
  LookupRun& whole = runs_[run];
  const Finder& finder = finders_[finder_of_[whole.slot->table]];
  const NodeId* ids = batch_.ids + whole.begin;
  const int64_t size = whole.end - whole.begin;
  const auto spare = static_cast<uint32_t>(finder.count);
  KeyedLookup* const first = cold_.data() + whole.begin;
  KeyedLookup* cold = first;
  int64_t bag = batch_.bag_of(whole.begin);
  for (int64_t block = 0; block < size; block += 64) {
    // No branch could foresee which are cold, so they are first marked in a word.
    uint64_t marks = 0;
    for (int64_t i = std::min(block + 64, size) - 1; i >= block; --i) {
      const uint32_t number = finder.numbers[place_of(ids[i])];
      const uint32_t is_cold = finder.ids[number] != ids[i] ? 1 : 0;
      numbers[i] = static_cast<uint16_t>(number + ((spare - number) & -is_cold));
      marks = 2 * marks + is_cold;
    }
    for (; marks != 0; marks &= marks - 1) {
      const int64_t i = block + std::countr_zero(marks);
      while (batch_.offsets[bag + 1] <= whole.begin + i) ++bag;
      *cold++ = {static_cast<uint32_t>(ids[i]),
                 {static_cast<uint32_t>(bag), static_cast<uint32_t>(whole.begin + i)}};
    }
  }
  whole.num_cold = cold - first;
}

const KeyedLookup* HotRows::cold_of(const LookupRun& run) const {
  return cold_.data() + run.begin;
}

}  // namespace rowfold

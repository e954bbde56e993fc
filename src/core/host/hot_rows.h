// Where ids are skewed, most lookups name a few *hot* rows. In a table with very many lookups,
// those are too much for one thread, so each fixed run of the batch adds up its own part of their
// gradients. A sample of the batch names the hot rows, so nothing depends on the number of threads.
#pragma once

#include <vector>

#include "core/batch.h"

namespace rowfold {

struct Lookup {
  uint32_t bag;
  uint32_t position;
};

struct KeyedLookup {
  uint32_t key;
  Lookup lookup;
};

/// Consecutive lookups of one slot.
struct LookupRun {
  static constexpr int64_t kMostLookups = 8192;

  const Slot* slot;
  int64_t begin;
  int64_t end;
  int64_t num_cold;  ///< Its lookups of other rows, once it is split.
  int64_t num_hot_rows = 0;
  int64_t first_sum = 0;  ///< It has a sum for each hot row of its table, and a spare one.
};

/// Its sums are `first_sum`, and each `stride` after it.
struct HotRow {
  const Slot* slot;
  NodeId id;
  int64_t first_sum;
  int64_t num_sums;
  int64_t stride;
};

struct HotRowsView {
  const LookupRun* runs;  ///< They cover the batch, in order.
  int64_t num_runs;
  const HotRow* rows;
  int64_t num_rows;
  int64_t num_sums;
};

class HotRows {
 public:
  HotRows(const BatchView& batch, const Context& context);
  HotRows(const HotRows&) = delete;
  HotRows& operator=(const HotRows&) = delete;
  ~HotRows();

  /// For a run whose table has hot rows: writes the number of each lookup's row among them, or
  /// their count for another row, whose lookup it keeps. Threads may split different runs.
  void split(int64_t run, uint16_t* numbers);

  /// The lookups that split() kept, keyed by id.
  const KeyedLookup* cold_of(const LookupRun& run) const;

  HotRowsView view;

 private:
  struct Finder;

  const BatchView& batch_;
  std::vector<LookupRun> runs_;
  std::vector<HotRow> rows_;
  std::vector<Finder> finders_;
  std::vector<int64_t> finder_of_;  // For each table that was sampled.
  Buffer<KeyedLookup> cold_;
};

}  // namespace rowfold

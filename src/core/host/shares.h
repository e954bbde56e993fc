// Divides a batch's lookups among threads on the CPU, and finds the repeated rows without sorting.
//
// A *share* is all the lookups of some rows of one table, in the batch's order. Usually that is the
// whole table; a hash of the id deals a large one into several. A row's gradients are added in the
// order of its share, so its sum does not depend on the dealing, nor on the number of threads.
// Nothing here is as large as a table.
#pragma once

#include <vector>

#include "core/host/hot_rows.h"

namespace rowfold {

/// A share's lookups, in two lists. Each array is followed by kPlanPadding elements of its own.
struct SplitShare {
  const Slot* slot;  ///< The first of its table.
  /// The ids of the rows that are repeated, and then those of the others.
  const NodeId* rows;
  int64_t num_repeated_rows;
  const KeyedLookup* repeats;  ///< The key is the row's place in `rows`.
  int64_t num_repeats;
  const KeyedLookup* singles;
  int64_t num_singles;
};

class Shares {
 public:
  /// Leaves out the lookups of hot rows, which have to be split off first.
  Shares(const BatchView& batch, const HotRows& hot, const Context& context);
  Shares(const Shares&) = delete;
  Shares& operator=(const Shares&) = delete;
  ~Shares();

  /// Once for each share. The result lasts until the same thread's next call.
  SplitShare split(int64_t share, int thread);

  int64_t count = 0;  ///< The largest come first.
  int threads = 1;
  int64_t most_repeated = 0;  ///< A bound on any share's repeated rows times their padded width.

 private:
  struct TableRuns;
  struct Share;
  struct Workspace;

  template <class F>
  void for_each_cold(const LookupRun& run, const F& f) const;
  void deal(const Context& context);

  const BatchView& batch_;
  const HotRows& hot_;
  std::vector<TableRuns> tables_;
  std::vector<Share> shares_;
  std::vector<Workspace> workspaces_;
  Buffer<KeyedLookup> dealt_;
};

}  // namespace rowfold

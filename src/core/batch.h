// What a kernel sees of a batch of embedding lookups.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/formulas/numbers.h"
#include "core/runtime/lazy.h"
#include "rowfold/embedding.h"
#include "rowfold/plan.h"

namespace rowfold {

/// Consecutive bags of one feature whose outputs are evenly spaced, and where their table lies.
struct Slot {
  int64_t bag_begin;
  int64_t bag_end;
  int64_t out_offset;
  int64_t out_stride;
  int64_t rows;
  int64_t dim;
  int64_t first_row;  ///< Among all tables' rows.
  int64_t first_weight;
  int32_t table;
  int32_t feature;
};

/// The bags are the rows of a plan whose neighbours are the ids, so the graph kernels can pool
/// them.
struct BatchView {
  Pooling pooling = Pooling::kSum;
  int64_t num_ids = 0;
  int64_t num_bags = 0;
  int64_t num_slots = 0;
  int64_t num_tables = 0;
  int64_t total_rows = 0;
  int64_t max_dim = 0;
  int64_t dim_divisor = 0;  ///< The greatest that the tables' widths have in common.
  Slot* slots = nullptr;
  int64_t* offsets = nullptr;   ///< [num_bags + 1]
  NodeId* ids = nullptr;        ///< [num_ids + kPlanPadding]
  EdgeId* positions = nullptr;  ///< 0, 1, 2, ..., padded likewise.

  ROWFOLD_FORMULA int64_t bag_of(int64_t position) const {
    return count_below(offsets + 1, num_bags, position + 1);
  }

  ROWFOLD_FORMULA int64_t slot_of(int64_t bag) const {
    return count_while(num_slots, [&](int64_t i) { return slots[i].bag_end <= bag; });
  }

  ROWFOLD_FORMULA int64_t slot_at(int64_t position) const {
    return count_while(num_slots, [&](int64_t i) { return offsets[slots[i].bag_end] <= position; });
  }

  /// Where a lookup's output, and so its gradient, begins.
  ROWFOLD_FORMULA int64_t out_offset(const Slot& slot, int64_t bag, int64_t position) const {
    if (pooling == Pooling::kNone) return position * slot.dim;
    return slot.out_offset + (bag - slot.bag_begin) * slot.out_stride;
  }

  /// What a bag's sum is divided by.
  ROWFOLD_FORMULA int64_t divisor(int64_t bag) const {
    const int64_t length = offsets[bag + 1] - offsets[bag];
    return pooling == Pooling::kMean && length > 1 ? length : 1;
  }

  ROWFOLD_FORMULA PlanView as_plan() const {
    return {num_bags, total_rows, num_ids, offsets, ids, positions};
  }

  /// On the host: calls f(slot, bag, begin, end) for each bag's share of the positions given.
  template <class F>
  ROWFOLD_HOST_FORMULA void for_each_bag(int64_t begin, int64_t end, const F& f) const {
    if (begin >= end) return;
    int64_t bag = bag_of(begin);
    for (const Slot* slot = slots + slot_of(bag); begin < end; ++bag) {
      while (slot->bag_end <= bag) ++slot;
      const int64_t stop = offsets[bag + 1] < end ? offsets[bag + 1] : end;
      f(*slot, bag, begin, stop);
      begin = stop;
    }
  }
};

/// About how many bytes an update moves, as threads_for counts them.
constexpr int64_t update_cost(int64_t lookups, int64_t dim) {
  return lookups * (dim * 8 + 128);
}

/// A GPU notes what is wrong with a batch in this many bytes, just before its slots.
inline constexpr int64_t kBatchFaultBytes = 64;

struct BatchPlan {
  Device device;
  int64_t num_features = 0;
  int64_t total_weights = 0;
  int64_t out_size = 0;
  std::vector<Slot> host_slots;
  Buffer<std::byte> memory;  ///< Of the view's arrays.
  /// On a GPU, if a lookup has sorted them: see LookupProblem.
  mutable Lazy<Buffer<uint32_t>> sorted;
  BatchView view;
};

[[noreturn]] inline void fail_bad_id(int64_t position, int64_t id, const Slot& slot) {
  throw std::out_of_range("the id at position " + std::to_string(position) + " is " +
                          std::to_string(id) + ", but the ids of table " +
                          std::to_string(slot.table) + " must lie in [0, " +
                          std::to_string(slot.rows) + ")");
}

[[noreturn]] inline void fail_bad_offset(int64_t bag, int64_t offset, int64_t num_ids) {
  throw std::invalid_argument("offsets must run from 0 to the number of ids, " +
                              std::to_string(num_ids) + ", and never decrease, got " +
                              std::to_string(offset) + " at position " + std::to_string(bag));
}

/// The nearest that offset number `bag` can be to `offset`, if the one before it is `previous`.
ROWFOLD_FORMULA int64_t repaired_offset(const BatchView& batch, int64_t bag, int64_t previous,
                                        int64_t offset) {
  if (bag == 0) return 0;
  if (bag == batch.num_bags || offset > batch.num_ids) return batch.num_ids;
  return offset < previous ? previous : offset;
}

/// The host's way to fill in a plan's arrays.
void read_batch_on_host(const BatchArgs& args, const BatchPlan& plan, const Context& context);

}  // namespace rowfold

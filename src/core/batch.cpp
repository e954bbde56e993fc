#include "core/batch.h"

#include <atomic>
#include <numeric>
#include <utility>

#include "core/check.h"
#include "core/indices.h"
#include "core/planner.h"
#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

void require(bool holds, const std::string& what, int64_t found) {
  if (!holds) throw std::invalid_argument(what + ", got " + std::to_string(found));
}

// A slot for each table, which says only where the table lies.
std::vector<Slot> place_tables(const std::vector<Table>& tables, BatchPlan& plan) {
  std::vector<Slot> places;
  for (const auto& [rows, dim] : tables) {
    require(rows > 0 && rows <= kMaxTableRows - plan.view.total_rows,
            "each table must have a row, and all together at most 2^31 - 1", rows);
    require(dim > 0 && dim <= kMaxTableDim, "a table's dim must be from 1 to 2^24", dim);
    places.push_back({.rows = rows,
                      .dim = dim,
                      .first_row = plan.view.total_rows,
                      .first_weight = plan.total_weights,
                      .table = static_cast<int32_t>(places.size())});
    plan.view.total_rows += rows;
    plan.total_weights += rows * dim;
  }
  plan.view.num_tables = std::ssize(tables);
  return places;
}

void lay_out_fixed(BatchPlan& plan) {
  const int64_t bags = plan.view.num_bags;
  require(bags % plan.num_features == 0,
          "offsets must have one more entry than a multiple of the " +
              std::to_string(plan.num_features) + " features",
          bags + 1);
  const int64_t batch_size = bags / plan.num_features;
  int64_t width = 0;
  for (Slot& slot : plan.host_slots) {
    slot.bag_begin = slot.feature * batch_size;
    slot.bag_end = slot.bag_begin + batch_size;
    slot.out_offset = width;
    width += slot.dim;
  }
  for (Slot& slot : plan.host_slots) slot.out_stride = width;
  plan.out_size = batch_size * width;
}

void lay_out_variable(const std::vector<std::vector<int64_t>>& sizes, BatchPlan& plan) {
  require(std::ssize(sizes) == plan.num_features,
          "batch sizes must be given for each of the " + std::to_string(plan.num_features) +
              " features",
          std::ssize(sizes));
  const int64_t ranks = std::ssize(sizes[0]);
  std::vector<Slot> slots;
  int64_t bags = 0;
  for (Slot slot : plan.host_slots) {
    require(std::ssize(sizes[slot.feature]) == ranks,
            "each feature must have " + std::to_string(ranks) + " batch sizes, like the first",
            std::ssize(sizes[slot.feature]));
    for (const int64_t size : sizes[slot.feature]) {
      require(size >= 0 && size <= kMaxLookups, "a batch size must be from 0 to 2^31 - 1", size);
      slot.bag_begin = bags;
      slot.bag_end = bags += size;
      slot.out_stride = slot.dim;
      slots.push_back(slot);
    }
  }
  require(bags == plan.view.num_bags,
          "offsets must have one more entry than the " + std::to_string(bags) +
              " bags of the batch sizes",
          plan.view.num_bags + 1);
  for (int64_t rank = 0; rank < ranks; ++rank) {
    for (int64_t feature = 0; feature < plan.num_features; ++feature) {
      Slot& slot = slots[feature * ranks + rank];
      slot.out_offset = plan.out_size;
      plan.out_size += (slot.bag_end - slot.bag_begin) * slot.dim;
    }
  }
  plan.host_slots = std::move(slots);
}

void lay_out(const BatchArgs& args, BatchPlan& plan) {
  const std::vector<Slot> places = place_tables(args.tables, plan);
  plan.num_features = std::ssize(args.feature_tables);
  require(plan.num_features > 0, "there must be at least one feature", 0);
  for (const int64_t table : args.feature_tables) {
    require(!is_outside(table, std::ssize(places)),
            "a feature's table must lie in [0, " + std::to_string(places.size()) + ")", table);
    Slot& slot = plan.host_slots.emplace_back(places[table]);
    slot.feature = static_cast<int32_t>(plan.host_slots.size() - 1);
    const int64_t first_dim = plan.host_slots[0].dim;
    require(args.pooling != Pooling::kNone || slot.dim == first_dim,
            "without pooling, every table must have the first one's dim", slot.dim);
    plan.view.max_dim = std::max(plan.view.max_dim, slot.dim);
    plan.view.dim_divisor = std::gcd(plan.view.dim_divisor, slot.dim);
  }
  args.batch_sizes.empty() ? lay_out_fixed(plan) : lay_out_variable(args.batch_sizes, plan);
  if (args.pooling == Pooling::kNone) plan.out_size = plan.view.num_ids * plan.view.max_dim;
}

// In one block, since on a GPU each is a call of the framework's.
void allocate(BatchPlan& plan, Allocator& allocator) {
  BatchView& view = plan.view;
  int64_t size = kBatchFaultBytes;
  const auto reserve = [&](int64_t bytes) {
    return std::exchange(size, size + round_up(bytes, kAlignment));
  };
  const int64_t slots = reserve(view.num_slots * sizeof(Slot));
  const int64_t offsets = reserve((view.num_bags + 1) * sizeof(int64_t));
  const int64_t ids = reserve((view.num_ids + kPlanPadding) * sizeof(NodeId));
  const int64_t positions = reserve((view.num_ids + kPlanPadding) * sizeof(EdgeId));
  plan.memory = Buffer<std::byte>(allocator, size);
  view.slots = reinterpret_cast<Slot*>(plan.memory.data() + slots);
  view.offsets = reinterpret_cast<int64_t*>(plan.memory.data() + offsets);
  view.ids = reinterpret_cast<NodeId*>(plan.memory.data() + ids);
  view.positions = reinterpret_cast<EdgeId*>(plan.memory.data() + positions);
}

template <class Index>
int64_t read_offsets(Strided<Index> offsets, const BatchView& batch, bool repairs) {
  int64_t* const out = batch.offsets;
  const int64_t bags = batch.num_bags;
  uint64_t signs = 0;  // Of each offset and of each step to the next. Branches would cost more.
  for (int64_t bag = 0, previous = 0; bag <= bags; ++bag) {
    const auto offset = static_cast<uint64_t>(offsets[bag]);
    signs |= offset | (offset - previous);
    out[bag] = previous = static_cast<int64_t>(offset);
  }
  if (signs >> 63 == 0 && out[0] == 0 && out[bags] == batch.num_ids) return 0;
  int64_t repaired = 0;
  for (int64_t bag = 0, previous = 0; bag <= batch.num_bags; ++bag) {
    previous = batch.offsets[bag] = repaired_offset(batch, bag, previous, offsets[bag]);
    if (previous == offsets[bag]) continue;
    if (!repairs) fail_bad_offset(bag, offsets[bag], batch.num_ids);
    ++repaired;
  }
  return repaired;
}

// Returns whether all are in range.
template <class Index>
bool copy_ids(Strided<Index> ids, int64_t first, int64_t last, int64_t rows, NodeId* out) {
  uint64_t signs = 0;
  for (int64_t i = first; i < last; ++i) {
    const auto id = static_cast<uint64_t>(ids[i]);
    signs |= id | (rows - 1 - id);
    out[i] = static_cast<NodeId>(id);
  }
  return signs >> 63 == 0;
}

template <class Index>
int64_t read_ids(Strided<Index> ids, const BatchView& batch, bool repairs, const Context& context) {
  std::atomic<int64_t> repaired{0};
  const int threads = threads_for(batch.num_ids * 16, context.threads);
  parallel_for(batch.num_ids, threads, [&](int64_t first, int64_t last, int) {
    int64_t bad = 0;
    for (int64_t s = batch.slot_at(first), i = first; i < last; ++s) {
      const int64_t rows = batch.slots[s].rows;
      const int64_t end = std::min(last, batch.offsets[batch.slots[s].bag_end]);
      if (copy_ids(ids, i, end, rows, batch.ids)) i = end;
      for (; i < end; ++i) {
        const bool is_bad = is_outside(ids[i], rows);
        batch.ids[i] = is_bad ? 0 : batch.ids[i];
        bad += is_bad ? 1 : 0;
      }
    }
    std::iota(batch.positions + first, batch.positions + last, static_cast<EdgeId>(first));
    if (bad > 0) repaired += bad;
  });
  for (int64_t i = 0; repaired > 0 && !repairs; ++i) {
    if (ids[i] != batch.ids[i]) fail_bad_id(i, ids[i], batch.slots[batch.slot_at(i)]);
  }
  return repaired;
}

}  // namespace

void read_batch_on_host(const BatchArgs& args, const BatchPlan& plan, const Context& context) {
  const BatchView& batch = plan.view;
  std::copy(plan.host_slots.begin(), plan.host_slots.end(), batch.slots);
  std::fill_n(batch.ids + batch.num_ids, kPlanPadding, 0);
  std::fill_n(batch.positions + batch.num_ids, kPlanPadding, 0);
  int64_t repaired = visit_indices(
      args.offsets, [&](auto offsets) { return read_offsets(offsets, batch, args.repairs); });
  repaired += visit_indices(args.ids,
                            [&](auto ids) { return read_ids(ids, batch, args.repairs, context); });
  if (args.num_repaired) *static_cast<int64_t*>(args.num_repaired.data) = repaired;
}

Batch::Batch(const BatchArgs& args, const Context& context) {
  const Device device = context.allocator->device();
  const Check ids("indices", args.ids, device, "the tables'");
  const Check offsets("offsets", args.offsets, device, "the tables'");
  ids.integer().ndim(1, 1, "[N]");
  offsets.integer().ndim(1, 1, "[bags + 1]");
  if (args.num_repaired) {
    Check("num_repaired", args.num_repaired, device, "the tables'").dtype(DType::kInt64).shape({1});
  }
  auto plan = std::make_shared<BatchPlan>();
  BatchView& view = plan->view;
  plan->device = device;
  view.pooling = args.pooling;
  view.num_ids = args.ids.shape[0];
  view.num_bags = args.offsets.shape[0] - 1;
  if (view.num_ids > kMaxLookups) ids.fail("have under 2^31 entries", shape_text(args.ids));
  if (view.num_bags < (view.num_ids > 0 ? 1 : 0) || view.num_bags > kMaxLookups) {
    offsets.fail("have an entry for each bag and one more, but under 2^31, and a bag for any ids",
                 shape_text(args.offsets));
  }
  lay_out(args, *plan);

  view.num_slots = std::ssize(plan->host_slots);
  allocate(*plan, *context.allocator);
  planner(device, context).read_batch(args, *plan, context);
  plan_ = std::move(plan);
}

int64_t Batch::num_ids() const {
  return plan_->view.num_ids;
}

int64_t Batch::out_size() const {
  return plan_->out_size;
}

}  // namespace rowfold

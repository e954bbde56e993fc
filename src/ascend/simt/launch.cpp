#include "ascend/simt/launch.h"

#include <algorithm>

#include "ascend/simt/owners.h"
#include "ascend/simt/records.h"
#include "ascend/simt/step.h"
#include "ascend/simt/sums.h"

// The emulator, whose compiler has no such syntax, brings its own.
#ifndef ROWFOLD_ASCEND_LAUNCH
#define ROWFOLD_ASCEND_LAUNCH(kernel, grid, stream) \
  kernel<<<(grid).cores, (grid).ub_bytes, stream>>>
#endif

namespace simt = rowfold::ascend::simt;

// Each pass reads what all cores wrote in the one before, so each is a kernel.

__global__ __vector__ void rowfold_simt_record(simt::Problem p) {
  simt::run_threads<simt::record_lookups>(p);
}

__global__ __vector__ void rowfold_simt_claim(simt::Problem p) {
  simt::claim_rows(p);
}

__global__ __vector__ void rowfold_simt_list(simt::Problem p) {
  simt::run_threads<simt::list_repeats>(p);
}

__global__ __vector__ void rowfold_simt_write(simt::Problem p) {
  simt::run_threads<simt::write_owners>(p);
}

__global__ __vector__ void rowfold_simt_group(simt::Problem p) {
  simt::run_threads<simt::group_spills>(p);
}

__global__ __vector__ void rowfold_simt_add(simt::Problem p) {
  simt::run_threads<simt::add_spills>(p);
}

__global__ __vector__ void rowfold_simt_step(simt::Problem p, rowfold::ascend::UpdateTiling rule,
                                             int32_t buffer_floats) {
  simt::run_threads<simt::clear_flags>(p);
  simt::Step(p, rule, buffer_floats).run();
}

namespace rowfold::ascend::simt {
namespace {

/// Of the unified buffer's 256 KiB, this leaves the threads' data cache its largest size.
constexpr int64_t kMostUbBytes = 120 << 10;

/// Where each of the workspace's arrays starts.
struct Workspace {
  Workspace(const Tables& tables, int64_t num_ids) {
    require(num_ids >= 0 && num_ids <= INT32_MAX, "num_ids must be from 0 to 2^31 - 1", num_ids);
    const int64_t most_owners = std::min(num_ids, tables.total_rows);
    num_owners = take<uint32_t>(1);
    num_spills = take<uint32_t>(1);
    keys = take<uint32_t>(num_ids);
    records = take<Record>(num_ids);
    places = take<uint32_t>(num_ids);
    turns = take<uint32_t>(num_ids);
    spills = take<uint32_t>(num_ids);
    owner_positions = take<uint32_t>(most_owners);
    repeats = take<Repeats>(most_owners);
    sums = take<float>(most_owners * tables.width);
  }

  template <class T>
  int64_t take(int64_t count) {
    const int64_t start = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    bytes = start + count * int64_t{sizeof(T)};
    return start;
  }

  int64_t bytes = 0;
  int64_t num_owners, num_spills, keys, records, places, turns, spills, owner_positions, repeats,
      sums;
};

/// Only a cast in C's style may change the address space.
template <class Pointer>
void point(Pointer& pointer, const void* array, int64_t offset = 0) {
  pointer = (Pointer)(static_cast<const uint8_t*>(array) + offset);
}

void check_batch(const Tables& tables, const UpdateLaunch& args) {
  const auto num_features = static_cast<int64_t>(tables.features.size());
  require(args.batch_size >= (args.num_ids == 0 ? 0 : 1) && args.batch_size <= INT32_MAX,
          "batch_size must be from 1 to 2^31 - 1", args.batch_size);
  require(args.index_bytes == 4 || args.index_bytes == 8, "index_bytes must be 4 or 8",
          args.index_bytes);
  require(args.pooling >= kSum && args.pooling <= kNone,
          "pooling must be sum (0), mean (1) or none (2)", args.pooling);
  require(args.pooling != kNone || tables.out_width == num_features * tables.width,
          "without pooling, every dim must be the largest", tables.width);
  require(args.frozen_row >= -1 && args.frozen_row < tables.first_rows,
          "frozen_row must be -1 or a row of the first table", args.frozen_row);
}

void check_arrays(const UpdateLaunch& args, int32_t num_states) {
  check_array("features", args.features);
  check_array("ids", args.ids);
  check_array("offsets", args.offsets);
  check_array("grad_out", args.grad_out);
  check_array("weights", args.weights);
  check_array("first_state", args.first_state, num_states > 0);
  check_array("second_state", args.second_state, num_states > 1);
  check_array("owners", args.owners);
  check_array("workspace", args.workspace);
  check_aligned("workspace", args.workspace);
}

Problem problem_of(const Tables& tables, const UpdateLaunch& args, const Workspace& at) {
  Problem p{};
  point(p.features, args.features);
  point(p.ids, args.ids);
  point(p.offsets, args.offsets);
  point(p.grad_out, args.grad_out);
  point(p.sample_weights, args.sample_weights);
  point(p.weights, args.weights);
  point(p.first_state, args.first_state);
  point(p.second_state, args.second_state);
  point(p.owners, args.owners);
  point(p.num_skipped, args.num_skipped);
  point(p.num_owners, args.workspace, at.num_owners);
  point(p.num_spills, args.workspace, at.num_spills);
  point(p.keys, args.workspace, at.keys);
  point(p.records, args.workspace, at.records);
  point(p.places, args.workspace, at.places);
  point(p.turns, args.workspace, at.turns);
  point(p.spills, args.workspace, at.spills);
  point(p.owner_positions, args.workspace, at.owner_positions);
  point(p.repeats, args.workspace, at.repeats);
  point(p.sums, args.workspace, at.sums);
  p.num_ids = args.num_ids;
  p.num_features = static_cast<int64_t>(tables.features.size());
  p.batch_size = args.batch_size;
  p.total_rows = tables.total_rows;
  p.out_width = tables.out_width;
  p.frozen_row = args.frozen_row;
  p.width = static_cast<int32_t>(tables.width);
  p.pooling = static_cast<int32_t>(args.pooling);
  p.index_bytes = static_cast<int32_t>(args.index_bytes);
  return p;
}

}  // namespace

Tables::Tables(const std::vector<TableShape>& shapes, const std::vector<int64_t>& feature_tables) {
  std::vector<Feature> tables;
  int64_t total_weights = 0;
  for (const auto [rows, dim] : shapes) {
    require(rows >= 0 && rows <= INT32_MAX - total_rows,
            "a table must have at least 0 rows, and all together under 2^31", rows);
    check_width(dim);
    tables.push_back({total_rows, rows, total_weights, dim, 0});
    total_rows += rows;
    total_weights += rows * dim;
  }
  require(!feature_tables.empty(), "there must be a feature", 0);
  for (const int64_t table : feature_tables) {
    require(table >= 0 && table < static_cast<int64_t>(tables.size()),
            "a feature's table must lie in [0, " + std::to_string(tables.size()) + ")", table);
    features.push_back(tables[table]);
    features.back().first_column = out_width;
    out_width += tables[table].dim;
    width = std::max(width, tables[table].dim);
  }
  first_rows = shapes[0].rows;
}

int64_t workspace_bytes(const Tables& tables, int64_t num_ids) {
  return Workspace(tables, num_ids).bytes;
}

void launch_update(const Chip& chip, const Tables& tables, const StepOptions& options,
                   const UpdateLaunch& args, void* stream) {
  require(chip.vector_cores >= 1 && chip.vector_cores <= UINT16_MAX,
          "the chip must have from 1 to 65535 vector cores", chip.vector_cores);
  require(chip.ub_bytes >= kSeenBytes, "the unified buffer must hold 8 KiB", chip.ub_bytes);
  // Only the optimizer's part of it is used, which no width changes.
  const UpdateTiling rule = update_tiling(chip, 1, false, options);
  const auto ub_bytes = static_cast<uint32_t>(std::min(chip.ub_bytes, kMostUbBytes));
  const auto buffer_floats = static_cast<int32_t>(ub_bytes / kFloatBytes / kBlockFloats /
                                                  (kLeastBuffers + rule.num_states) * kBlockFloats);
  require(tables.width <= buffer_floats,
          "a row must fit one buffer, so dim must be at most " + std::to_string(buffer_floats),
          tables.width);
  const Workspace workspace(tables, args.num_ids);
  check_batch(tables, args);
  if (args.num_ids == 0) return;
  check_arrays(args, rule.num_states);

  Problem p = problem_of(tables, args, workspace);
  p.max_gradient = rule.fold.limit;
  // A warp takes a row, so a small batch has no work for more cores than these.
  p.cores = static_cast<int32_t>(std::min(chip.vector_cores, (args.num_ids + kWarps - 1) / kWarps));
  const auto cores = static_cast<uint32_t>(p.cores);
  const Grid bare{cores, 0}, claiming{cores, kSeenBytes}, stepping{cores, ub_bytes};
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_record, bare, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_claim, claiming, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_list, bare, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_write, bare, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_group, bare, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_add, bare, stream)(p);
  ROWFOLD_ASCEND_LAUNCH(rowfold_simt_step, stepping, stream)(p, rule, buffer_floats);
}

}  // namespace rowfold::ascend::simt

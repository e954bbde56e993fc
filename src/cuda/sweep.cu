#include "cuda/sweep.cuh"

namespace rowfold::cuda {

void run_sweep(const PlanView& plan, const Layout& layout, const SweepSizes& sizes,
               const SweepOptions& options, const Context& context,
               const std::function<void(const Grid&, const sweeping::Launch&)>& start) {
  using sweeping::Phase;
  const bool has_totals = sizes.totals > 0;
  const int64_t parts = layout.parts();
  if (parts == 0) return;
  sweeping::Launch run{plan, layout, options};
  if (plan.cache != nullptr) run.light_rows = Cache::of(plan).light_rows.data();
  if (!options.visits_edges) run.plan.num_tasks = run.plan.num_chunks = 0;
  const int64_t units = run.plan.num_tasks + ceil_div(plan.num_rows, kBlock / layout.group);

  // Each block keeps its own totals, so then there are only as many as 16 MB allow, but enough to
  // fill a device. The number does not depend on the device, and so neither does the result.
  const int64_t lanes = parts * layout.group;
  const int64_t affordable = (16 << 20) / (lanes * std::max<int64_t>(sizes.totals, 1));
  run.total_blocks =
      std::min(units, has_totals ? std::clamp<int64_t>(affordable, 256, 16384) : kMostBlocks);
  const Buffer<std::byte> chunks(*context.allocator, sizes.state * lanes * run.plan.num_chunks);
  const Buffer<std::byte> totals(*context.allocator, sizes.totals * lanes * run.total_blocks);
  run.chunk_states = chunks.data();
  run.block_totals = totals.data();

  const auto run_phase = [&](Phase phase, int64_t phase_units, int64_t blocks) {
    constexpr int64_t kMostParts = 65535;
    const size_t shared_bytes = kBlock / 2 * std::max(sizes.state, sizes.totals) + sizes.own_shared;
    run.phase = phase;
    run.units = phase_units;
    for (run.first_part = 0; run.first_part < parts; run.first_part += kMostParts) {
      const dim3 grid(blocks, std::min(parts - run.first_part, kMostParts));
      start({grid, kBlock, shared_bytes}, run);
    }
  };
  run_phase(Phase::kEdges, units, run.total_blocks);
  if (chunks.size() > 0) run_phase(Phase::kChunks, plan.stats.heavy_rows, plan.stats.heavy_rows);
  int64_t left = run.total_blocks;
  for (run.total_step = 1; has_totals; run.total_step *= sweeping::kTotalsFan) {
    left = std::max<int64_t>(ceil_div(left, sweeping::kTotalsFan), 1);
    run_phase(Phase::kTotals, 0, left);
    if (left == 1) break;
  }
}

}  // namespace rowfold::cuda

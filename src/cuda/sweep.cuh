// Launches the skeleton in cuda/device/sweep_rows.cuh.
#pragma once

#include <functional>

#include "cuda/cache.cuh"
#include "cuda/device/sweep_rows.cuh"
#include "cuda/lanes.cuh"

namespace rowfold::cuda {

/// In bytes. A State or Totals that is empty has none.
struct SweepSizes {
  int64_t state = 0;
  int64_t totals = 0;
  int64_t own_shared = 0;  ///< The operation's shared memory, which follows the skeleton's.
};

/// Calls `start` for each launch that is needed.
void run_sweep(const PlanView& plan, const Layout& layout, const SweepSizes& sizes,
               const SweepOptions& options, const Context& context,
               const std::function<void(const Grid&, const sweeping::Launch&)>& start);

template <class Op>
static __global__ void __launch_bounds__(kBlock, kLeastResidentBlocks)
    sweep_kernel(const __grid_constant__ sweeping::Launch launch,
                 const __grid_constant__ typename Op::Args args) {
  sweeping::sweep_rows<Op>(launch, args);
}

template <class T>
inline constexpr int64_t kBytesOf = std::is_empty_v<T> ? 0 : sizeof(T);

template <class Op>
void sweep(const PlanView& plan, const Layout& layout, const typename Op::Args& args,
           const Context& context, const SweepOptions& options = {}) {
  run_sweep(plan, layout, {kBytesOf<typename Op::State>, kBytesOf<typename Op::Totals>}, options,
            context, [&](const Grid& grid, const sweeping::Launch& run) {
              launch(sweep_kernel<Op>, grid, context, run, args);
            });
}

}  // namespace rowfold::cuda

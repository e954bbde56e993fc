// Attention's launches. They lie in several files so that they compile side by side.
#pragma once

#include "cuda/attention/heads.cuh"

namespace rowfold::cuda {

enum class Direction : uint8_t { kForward, kByTarget, kBySource };

/// The sweeps over rows. They do nothing if `only_if` is given and is not set.
void forward_rows(const AttentionArgs& problem, const int* only_if, const Context& context);
void target_rows(const AttentionArgs& problem, const int* only_if, const Context& context);
void source_rows(const AttentionArgs& problem, const int* only_if, const Context& context);

void fill_records(const AttentionArgs& problem, const Context& context);
void sum_target_terms(const AttentionArgs& problem, const Context& context);
bool needs_edge_gradients(const AttentionArgs& problem);
void edge_gradients(const AttentionArgs& problem, const Context& context);

/// Whether tensor cores can serve the problem.
bool fits_tiles(const AttentionArgs& problem);
/// Sets `failed` if a result is not finite. In a tile, 0 times an infinite feature would spoil rows
/// that do not have that neighbour, so the rows then have to be swept after all.
void run_tiles(const AttentionArgs& problem, Direction direction, int* failed,
               const Context& context);

}  // namespace rowfold::cuda

// The host's tiling: how a kernel divides the unified buffer. C++17, for CANN's own build.
#pragma once

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "kernels/layout.h"

namespace rowfold::ascend {

/// As platform_ascendc::PlatformAscendC reports them.
struct Chip {
  int64_t vector_cores = 0;
  int64_t ub_bytes = 0;
};

/// The part of rowfold::UpdateOptions that the kernel has, with the same meanings.
struct StepOptions {
  int64_t optimizer = kSgd;
  double learning_rate = 0.01;
  double eps = 1e-8;
  double beta1 = 0.9;
  double beta2 = 0.999;
  int64_t step = 1;
  double l2_decay = 0;
  double weight_decay = 0;
  double max_gradient = 0;
};

template <class T>
void require(bool holds, const std::string& what, T found) {
  if (!holds) throw std::invalid_argument(what + ", got " + std::to_string(found));
}

inline void check_array(const std::string& name, const void* array, bool is_needed = true) {
  if (is_needed == (array != nullptr)) return;
  throw std::invalid_argument(is_needed ? name + " is missing" : "this optimizer takes no " + name);
}

inline void check_aligned(const std::string& name, const void* array) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(array) % kLineBytes;
  require(offset == 0, name + " must start at offset 0 of a 64-byte line", offset);
}

inline void check_width(int64_t width) {
  require(width >= 1 && width <= 1 << 24, "a row must have from 1 to 2^24 elements", width);
}

/// A core that had to wait for a free one would never reach SyncAll.
inline void check_cores(int64_t cores, const Chip& chip) {
  require(cores >= 1 && cores <= chip.vector_cores,
          "the plan must be for 1 to " + std::to_string(chip.vector_cores) + " vector cores",
          cores);
}

/// Pieces are whole cache lines apart, since different cores write them.
inline int64_t piece_stride(int64_t width) {
  return (width + kLineFloats - 1) / kLineFloats * kLineFloats;
}

inline int64_t workspace_bytes(int64_t cores, int64_t width) {
  return cores * kPiecesPerCore * piece_stride(width) * int64_t{sizeof(float)};
}

/// The elements of each of `tiles` float32 buffers.
inline int32_t tile_size(const Chip& chip, int64_t tiles, int64_t width, bool is_half) {
  check_width(width);
  const int64_t block = is_half ? kBlockHalves : kBlockFloats;
  const int64_t blocks = chip.ub_bytes / int64_t{sizeof(float)} / block / tiles;
  require(blocks >= 1, "the unified buffer must hold " + std::to_string(tiles) + " blocks",
          chip.ub_bytes);
  return static_cast<int32_t>(blocks * block);
}

inline FoldTiling divide_ub(const Chip& chip, int64_t tiles, int64_t width, bool is_weighted,
                            bool is_half = false) {
  return {width, width,  piece_stride(width), tile_size(chip, tiles, width, is_half), is_weighted,
          0,     is_half};
}

inline FoldTiling spmm_tiling(const Chip& chip, int64_t width, bool is_weighted,
                              bool is_half = false) {
  // Two each for gathered rows, pieces and results, and one to widen float16 in.
  return divide_ub(chip, is_half ? 7 : 6, width, is_weighted, is_half);
}

inline DotTiling dot_tiling(const Chip& chip, int64_t num_edges, int64_t width, bool is_half) {
  require(num_edges >= 1, "the weights' gradient needs at least 1 edge", num_edges);
  require(chip.vector_cores >= 1, "a chip must have a vector core", chip.vector_cores);
  const int64_t lines = (num_edges - 1) / (chip.vector_cores * kLineFloats) + 1;
  return {width, num_edges, lines * kLineFloats, tile_size(chip, 8, width, is_half), is_half};
}

inline int64_t cores_of(const DotTiling& tiling) {
  return (tiling.num_edges - 1) / tiling.edges_per_core + 1;
}

inline float checked(const char* name, double value) {
  require(value >= 0 && std::isfinite(value), name + std::string(" must be at least 0 and finite"),
          value);
  return static_cast<float>(value);
}

inline MovingAverage moving_average(const char* name, double beta, int64_t step) {
  require(beta >= 0 && beta < 1, name + std::string(" must be at least 0 and below 1"), beta);
  require(step >= 1, "step must be at least 1", step);
  return {static_cast<float>(beta), static_cast<float>(1 - beta),
          static_cast<float>(1 / (1 - std::pow(beta, static_cast<double>(step))))};
}

inline UpdateTiling update_tiling(const Chip& chip, int64_t width, bool is_weighted,
                                  const StepOptions& options) {
  require(options.optimizer >= kSgd && options.optimizer <= kAdam,
          "optimizer must be SGD (0), Adagrad (1), row-wise Adagrad (2) or Adam (3)",
          options.optimizer);
  UpdateTiling tiling{};
  tiling.optimizer = static_cast<int32_t>(options.optimizer);
  tiling.num_states = options.optimizer == kSgd ? 0 : options.optimizer == kAdam ? 2 : 1;
  // Two each for gathered rows and pieces, two to work in, and two each way for every array.
  tiling.fold = divide_ub(chip, 6 + 4 * (1 + tiling.num_states), width, is_weighted);
  require(options.optimizer != kRowwiseAdagrad || width <= tiling.fold.tile_size,
          "row-wise Adagrad needs a row in one tile, so dim must be at most " +
              std::to_string(tiling.fold.tile_size),
          width);
  tiling.fold.source_stride = 1;  // Gradients of different features are not evenly spaced.
  tiling.fold.limit = checked("max_gradient", options.max_gradient);
  tiling.learning_rate = checked("learning_rate", options.learning_rate);
  tiling.eps = checked("eps", options.eps);
  tiling.first = moving_average("beta1", options.beta1, options.step);
  tiling.second = moving_average("beta2", options.beta2, options.step);
  tiling.l2_decay = checked("l2_decay", options.l2_decay);
  tiling.kept = 1 - tiling.learning_rate * checked("weight_decay", options.weight_decay);
  tiling.inverse_width = 1 / static_cast<float>(width);
  return tiling;
}

}  // namespace rowfold::ascend

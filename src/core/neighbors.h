// Exact searches among points, on the CPU. Points come in *clouds*, and only meet their own.
#pragma once

#include <cstdint>

#include "rowfold/array.h"
#include "rowfold/runtime.h"

namespace rowfold {

struct Clouds {
  ArrayView points;  ///< float32 or float64 [N, D], all finite.
  ArrayView starts;  ///< int64 [clouds + 1]
};

struct SearchOptions {
  int64_t most = 0;         ///< The nearest are kept, and of equals those with the lowest numbers.
  double radius = 0;        ///< Only nearer points count. It may be infinite.
  bool skips_self = false;  ///< Query i never finds point i.
  int64_t max_bytes = INT64_MAX;
};

/// [2, E]: each query's number beside that of a point that it found. With an infinite radius, the
/// nearest come first. Throws ResultTooLarge before it allocates more than `max_bytes`.
Buffer<int64_t> search_neighbors(const Clouds& points, const Clouds& queries,
                                 const SearchOptions& options, const Context& context = {});

/// Fills each cloud's part of `chosen`, int64 [M], which `chosen_starts` bound. A part's first
/// element is given. Each of the others is the point that is farthest from those before it.
void sample_farthest(const Clouds& points, const ArrayView& chosen_starts, const ArrayView& chosen,
                     const Context& context = {});

/// Points are stored in tiles of this many, with each coordinate's values side by side.
inline constexpr int64_t kTilePoints = 16;
/// Up to this many neighbours are kept in order while they are found.
inline constexpr int64_t kFewNeighbors = 64;

/// What the kernels see of some clouds.
///
/// A tree halves a cloud's tiles again and again. Its root is node 2 * (the cloud's first tile). A
/// node of T tiles is followed by the subtree of its first T / 2, and then by that of the rest.
struct Tiles {
  DType dtype = DType::kNone;
  int64_t dims = 0;
  int64_t clouds = 0;
  const int64_t* starts = nullptr;      ///< [clouds + 1] Of the points.
  const int64_t* first_tile = nullptr;  ///< [clouds + 1]
  const void* values = nullptr;         ///< [tiles, dims, kTilePoints]
  const int32_t* ids = nullptr;         ///< [tiles, kTilePoints]; -1 past a cloud's end.
  const void* boxes = nullptr;          ///< [nodes, dims, 2]; null if there are no trees.
  const int32_t* least_ids = nullptr;   ///< [nodes]
};

struct Candidate {
  double distance;  ///< Squared.
  int32_t id;
};

/// Moves the `kept` nearest to the front, in order if they are to be `sorted`, and otherwise with
/// the farthest of them last.
void keep_nearest(Candidate* candidates, int64_t count, int64_t kept, bool sorted);

/// Queries `first` to `last`, all of one cloud. With no `found`, they are only counted.
struct SearchTask {
  const Tiles& tiles;
  const void* queries;  ///< [queries, dims]
  const SearchOptions& options;
  int64_t cloud;
  int64_t first;
  int64_t last;
  const int64_t* places;  ///< [queries] Where each one's neighbours go in `found`.
  int32_t* found;
  int64_t* counts;  ///< [queries]
  Candidate* workspace;
  int64_t room;  ///< In the workspace, for each of kMostTogether queries.

  static constexpr int64_t kMostTogether = 8;
};

struct FarthestTask {
  const Tiles& tiles;  ///< With no trees, so that the points are in their own order.
  int64_t cloud;
  int64_t* chosen;
  int64_t count;
  void* distances;  ///< Room for a number for each place in the cloud's tiles.
};

}  // namespace rowfold

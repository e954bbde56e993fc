// Random parts of a graph, on the CPU. Each draw is a hash of the seed and of what it is for, so
// no result depends on the threads. A graph is checked only where it is read.
#pragma once

#include <cstdint>
#include <vector>

#include "rowfold/array.h"
#include "rowfold/runtime.h"

namespace rowfold::sampling {

/// Each node's neighbours, in contiguous arrays of int32 or int64.
struct Adjacency {
  ArrayView offsets;    ///< [nodes + 1]
  ArrayView neighbors;  ///< [edges]
};

/// One type of edge. From each node of type `target`, it leads to nodes of type `source`.
struct Relation {
  Adjacency adjacency;
  int source = 0;
  int target = 0;
  std::vector<int64_t> fanouts;  ///< For each hop; -1 takes every neighbour.
  ArrayView weights;             ///< Optional: float32 or float64 [edges].
  /// Optional, and at most one: int64 times, by which each node's neighbours are sorted.
  ArrayView source_times;
  ArrayView edge_times;
};

struct NeighborOptions {
  bool replace = false;
  bool disjoint = false;    ///< Each seed has copies of its own of the nodes that it reaches.
  bool takes_last = false;  ///< With times: the latest neighbours, in place of any.
  ArrayView seed_times;     ///< int64, for all the seeds. Nothing later is reached. Needs disjoint.
  uint64_t seed = 0;
};

/// Numbers, with room for more.
struct Ids {
  Buffer<int64_t> memory;
  int64_t size = 0;

  /// Returns where the new ones go.
  int64_t* extend(int64_t count, Allocator& allocator);
};

struct SampledNodes {
  Ids ids;     ///< The seeds, repeats included, and then the others as they were reached.
  Ids owners;  ///< If disjoint: each one's seed, counted over all types.
  std::vector<int64_t> per_hop;
};

/// Ends are places among the sampled nodes. The targets ascend.
struct SampledEdges {
  Ids sources;
  Ids targets;
  Ids ids;  ///< Places in the adjacency.
  std::vector<int64_t> per_hop;
};

struct Sample {
  std::vector<SampledNodes> nodes;  ///< By type.
  std::vector<SampledEdges> edges;  ///< By relation.
};

/// `seeds` has an array for each type of node, in the order in which owners are counted.
Sample sample_neighbors(const std::vector<Relation>& relations, const std::vector<ArrayView>& seeds,
                        const NeighborOptions& options, const Context& context = {});

/// The walks of node2vec (Grover and Leskovec, 2016), into int64 `nodes` [starts, steps + 1] and
/// `edges` [starts, steps]. One that cannot go on stays where it is, by edge -1. Unless p and q are
/// 1, each node's neighbours have to ascend.
void walk_randomly(const Adjacency& graph, const ArrayView& starts, double p, double q,
                   uint64_t seed, const ArrayView& nodes, const ArrayView& edges,
                   const Context& context = {});

/// The pairs that may be drawn.
enum class Pairs : uint8_t { kBipartite, kDirected, kUndirected };

/// [2, M]: up to `count` different pairs that are not among int64 `edges` [2, E], nor loops unless
/// they are bipartite. There are fewer only if no more exist. An undirected one is given once.
Buffer<int64_t> sample_non_edges(const ArrayView& edges, int64_t num_src, int64_t num_dst,
                                 Pairs pairs, int64_t count, uint64_t seed,
                                 const Context& context = {});

/// Lists each of `ids` once in `distinct`, in order of appearance, and returns how many those are.
/// `places` gets each id's place in that list. Both are int64, and as long as `ids`.
int64_t number_distinct(const ArrayView& ids, const ArrayView& distinct, const ArrayView& places,
                        const Context& context = {});

}  // namespace rowfold::sampling

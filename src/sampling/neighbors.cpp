// A hop over one relation counts each target's edges, draws them in parallel, and then numbers
// their sources in order.
#include <cmath>
#include <numeric>
#include <utility>

#include "core/runtime/parallel.h"
#include "rowfold/plan.h"
#include "sampling/parts.h"

namespace rowfold::sampling {
namespace {

using Keyed = std::pair<double, int64_t>;

/// `count` different places, each set of which is as likely as any other.
void draw_distinct(Range range, int64_t count, Draws& draws, int64_t* out) {
  constexpr int64_t kFew = 64;
  if (count <= kFew) {  // Floyd's algorithm.
    for (int64_t i = 0; i < count; ++i) {
      const int64_t newest = range.size() - count + i;
      const int64_t place = range.first + draws.below(newest + 1);
      out[i] = std::count(out, out + i, place) > 0 ? range.first + newest : place;
    }
  } else if (range.size() <= 8 * count) {
    for (int64_t place = range.first; count > 0; ++place) {
      if (draws.below(range.last - place) < count) out[--count] = place;
    }
  } else {
    for (int64_t have = 0; have < count; have = std::unique(out, out + count) - out) {
      std::generate(out + have, out + count,
                    [&] { return range.first + draws.below(range.size()); });
      std::sort(out, out + count);
    }
  }
}

class Hop {
 public:
  Hop(const Relation& relation, int64_t fanout, const NeighborOptions& options, uint64_t seed)
      : relation_(relation),
        options_(options),
        graph_(relation.adjacency),
        source_times_("the nodes' times", relation.source_times, true),
        edge_times_("the edges' times", relation.edge_times, true),
        seed_times_("the seeds' times", options.seed_times, true),
        fanout_(fanout),
        seed_(seed),
        is_weighted_(relation.weights && fanout >= 0) {}

  /// Appends the edges of the `frontier` of `targets`, with their sources' own ids.
  void draw(const SampledNodes& targets, Range frontier, SampledEdges& edges,
            const Context& context) {
    Allocator& memory = *context.allocator;
    const Buffer<Range> ranges(memory, frontier.size());
    const Buffer<int64_t> starts(memory, frontier.size() + 1);
    const int threads = threads_for(frontier.size() * 1024, context.threads);
    parallel_for(frontier.size(), threads, [&](int64_t first, int64_t last, int) {
      for (int64_t i = first; i < last; ++i) {
        ranges[i] = allowed(targets, frontier.first + i);
        starts[i + 1] = count_in(ranges[i]);
      }
    });
    complaint_.throw_if_made();
    starts[0] = 0;
    int64_t longest = 0;
    for (int64_t i = 0; i < frontier.size(); ++i) {
      longest = std::max(longest, is_weighted_ ? ranges[i].size() : 0);
      starts[i + 1] += starts[i];
      if (starts[i + 1] > kMaxEdges) throw std::length_error("a sample must have under 2^32 edges");
    }

    const int64_t total = starts[frontier.size()];
    int64_t* const ids = edges.ids.extend(total, memory);
    int64_t* const sources = edges.sources.extend(total, memory);
    int64_t* const places = edges.targets.extend(total, memory);
    const Buffer<Keyed> workspace(memory, threads * longest);
    parallel_for(frontier.size(), threads, [&](int64_t first, int64_t last, int thread) {
      for (int64_t i = first; i < last; ++i) {
        Draws draws(seed_, i);
        choose(ranges[i], starts[i + 1] - starts[i], draws, ids + starts[i],
               workspace.data() + thread * longest);
        std::fill(places + starts[i], places + starts[i + 1], frontier.first + i);
      }
      // In a loop of their own, many of these misses are pending at once.
      for (int64_t e = starts[first]; e < starts[last]; ++e) sources[e] = graph_.neighbors[ids[e]];
    });
    edges.per_hop.push_back(total);
  }

 private:
  Range allowed(const SampledNodes& targets, int64_t target) {
    if (fanout_ == 0) return {};
    Range range = graph_.of(targets.ids.memory[target], complaint_);
    if (range.size() == 0 || !(relation_.source_times || relation_.edge_times)) return range;
    if (time_of(range.first) > time_of(range.last - 1)) {
      complaint_.make("each node's neighbours must be sorted by time");
    }
    const int64_t now = seed_times_[targets.owners.memory[target]];
    range.last = end_of(range, [&](int64_t edge) { return time_of(edge) <= now; });
    if (options_.takes_last && fanout_ >= 0)
      range.first = std::max(range.first, range.last - fanout_);
    return range;
  }

  int64_t time_of(int64_t edge) {
    if (relation_.edge_times) return edge_times_[edge];
    const int64_t source = graph_.neighbors[edge];
    if (source_times_.has(source)) return source_times_[source];
    complaint_.make("a node must be at least 0 and below the number of times", source);
    return 0;
  }

  double weight_of(int64_t edge) const {
    const void* weights = relation_.weights.data;
    return relation_.weights.dtype == DType::kFloat64 ? static_cast<const double*>(weights)[edge]
                                                      : static_cast<const float*>(weights)[edge];
  }

  int64_t count_in(Range range) {
    int64_t size = range.size();
    for (int64_t edge = range.first; is_weighted_ && edge < range.last; ++edge) {
      const double weight = weight_of(edge);
      if (weight < 0 || !std::isfinite(weight)) {
        complaint_.make("every weight must be finite, and at least 0");
      }
      size -= static_cast<int64_t>(weight == 0);
    }
    if (fanout_ < 0 || size == 0) return size;
    return options_.replace ? std::min(fanout_, kMaxEdges + 1) : std::min(fanout_, size);
  }

  void choose(Range range, int64_t count, Draws& draws, int64_t* out, Keyed* keyed) const {
    if (count == 0) return;
    const bool replaces = options_.replace && fanout_ >= 0;
    if (!replaces && count == range.size()) return std::iota(out, out + count, range.first);
    if (!is_weighted_) {
      if (!replaces) return draw_distinct(range, count, draws, out);
      return std::generate(out, out + count,
                           [&] { return range.first + draws.below(range.size()); });
    }
    // Without replacement, the first to arrive of exponential clocks (Efraimidis and Spirakis).
    Keyed* end = keyed;
    double sum = 0;
    for (int64_t edge = range.first; edge < range.last; ++edge) {
      const double weight = weight_of(edge);
      if (weight == 0) continue;
      *end++ = {replaces ? sum += weight : -std::log1p(-draws.fraction()) / weight, edge};
    }
    if (!replaces) std::nth_element(keyed, keyed + count - 1, end);
    for (int64_t i = 0; i < count; ++i) {
      const Keyed* chosen = keyed + i;
      if (replaces) chosen = std::lower_bound(keyed, end - 1, Keyed{draws.fraction() * sum, 0});
      out[i] = chosen->second;
    }
  }

  const Relation& relation_;
  const NeighborOptions& options_;
  Neighborhoods graph_;
  Integers source_times_;
  Integers edge_times_;
  Integers seed_times_;
  int64_t fanout_;
  uint64_t seed_;
  bool is_weighted_;
  Complaint complaint_;
};

/// One type's nodes, while they are being reached.
class Reached {
 public:
  Reached(SampledNodes& nodes, bool is_disjoint, Allocator& memory)
      : nodes_(nodes), is_disjoint_(is_disjoint), memory_(memory) {}

  int64_t limit = kMaxNodes;  ///< Of their ids.
  Range frontier;

  /// Replaces each of `ids` by its place among the nodes. A seed always gets a place of its own.
  template <class OwnerOf>
  void number(int64_t* ids, int64_t count, bool are_seeds, const OwnerOf& owner_of) {
    constexpr int64_t kRun = 4096;
    constexpr int64_t kAhead = 12;
    const auto key_of = [&](int64_t i) {
      return (is_disjoint_ ? static_cast<uint64_t>(owner_of(i)) << 32 : 0) ^
             static_cast<uint64_t>(ids[i]);
    };
    for (int64_t first = 0; first < count; first += kRun) {
      const int64_t last = std::min(first + kRun, count);
      int64_t size = nodes_.ids.size;
      numbering_.reserve(last - first, memory_);
      nodes_.ids.extend(last - first, memory_);
      if (is_disjoint_) nodes_.owners.extend(last - first, memory_);
      for (int64_t i = first; i < last; ++i) {
        if (ids[i] < 0 || ids[i] >= limit) {
          throw std::out_of_range("a node must be from 0 to " + std::to_string(limit - 1) +
                                  ", got " + std::to_string(ids[i]));
        }
        numbering_.prefetch(key_of(std::min(i + kAhead, count - 1)));
        nodes_.ids.memory[size] = ids[i];
        if (is_disjoint_) nodes_.owners.memory[size] = owner_of(i);
        ids[i] = numbering_.number(key_of(i), size);
        size += static_cast<int64_t>(are_seeds || ids[i] == size);
      }
      nodes_.ids.size = size;
      nodes_.owners.size = is_disjoint_ ? size : 0;
    }
  }

  void end_hop() {
    frontier = {frontier.last, nodes_.ids.size};
    nodes_.per_hop.push_back(frontier.size());
  }

 private:
  SampledNodes& nodes_;
  bool is_disjoint_;
  Allocator& memory_;
  Numbering numbering_;
};

void check(const Relation& relation, const NeighborOptions& options, int64_t types, size_t hops) {
  const auto is_type = [&](int type) { return type >= 0 && type < types; };
  if (!is_type(relation.source) || !is_type(relation.target) || relation.fanouts.size() != hops) {
    throw std::invalid_argument(
        "each type of edge needs two types of node, and a fan-out for each hop");
  }
  const int64_t edges = Neighborhoods(relation.adjacency).neighbors.size();
  if (relation.weights) {
    const DType dtype =
        relation.weights.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
    Check("the weights", relation.weights, Device{}).dtype(dtype).shape({edges}).contiguous();
  }
  if (relation.edge_times) Check("the edges' times", relation.edge_times, Device{}).shape({edges});
  if ((relation.edge_times || relation.source_times) && !(options.disjoint && options.seed_times)) {
    throw std::invalid_argument("sampling by time needs disjoint samples, and the seeds' times");
  }
}

}  // namespace

int64_t* Ids::extend(int64_t count, Allocator& allocator) {
  if (size + count > memory.size()) {
    Buffer<int64_t> larger(allocator, std::max(size + count, 2 * memory.size()));
    std::copy_n(memory.data(), size, larger.data());
    memory = std::move(larger);
  }
  return memory.data() + std::exchange(size, size + count);
}

Sample sample_neighbors(const std::vector<Relation>& relations, const std::vector<ArrayView>& seeds,
                        const NeighborOptions& options, const Context& context) {
  const size_t hops = relations.empty() ? 0 : relations[0].fanouts.size();
  Sample sample{std::vector<SampledNodes>(seeds.size()),
                std::vector<SampledEdges>(relations.size())};
  std::vector<Reached> reached;
  reached.reserve(seeds.size());
  for (SampledNodes& nodes : sample.nodes)
    reached.emplace_back(nodes, options.disjoint, *context.allocator);
  for (const Relation& relation : relations) {
    check(relation, options, std::ssize(seeds), hops);
    // An empty relation may have been given no sizes.
    if (relation.adjacency.neighbors.size() == 0) continue;
    int64_t& limit = reached[relation.target].limit;
    limit = std::min(limit, relation.adjacency.offsets.size() - 1);
  }

  int64_t owners = 0;
  for (size_t type = 0; type < seeds.size(); ++type) {
    const Integers given("the seeds", seeds[type]);
    std::vector<int64_t> ids(given.size());
    for (int64_t i = 0; i < given.size(); ++i) ids[i] = given[i];
    reached[type].number(ids.data(), given.size(), true, [&](int64_t i) { return owners + i; });
    reached[type].end_hop();
    owners += given.size();
  }
  if (options.seed_times) Check("the seeds' times", options.seed_times, Device{}).shape({owners});

  Draws streams(options.seed, 0);
  for (size_t hop = 0; hop < hops; ++hop) {
    for (size_t r = 0; r < relations.size(); ++r) {
      const Relation& relation = relations[r];
      const SampledNodes& targets = sample.nodes[relation.target];
      SampledEdges& edges = sample.edges[r];
      const int64_t before = edges.ids.size;
      const int64_t fanout = relation.adjacency.neighbors.size() > 0 ? relation.fanouts[hop] : 0;
      Hop(relation, fanout, options, streams.bits())
          .draw(targets, reached[relation.target].frontier, edges, context);
      reached[relation.source].number(
          edges.sources.memory.data() + before, edges.ids.size - before, false,
          [&](int64_t i) { return targets.owners.memory[edges.targets.memory[before + i]]; });
    }
    for (Reached& each : reached) each.end_hop();
  }
  return sample;
}

}  // namespace rowfold::sampling

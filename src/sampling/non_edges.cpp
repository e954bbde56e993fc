#include <utility>
#include <vector>

#include "rowfold/plan.h"
#include "sampling/parts.h"

namespace rowfold::sampling {
namespace {

/// The pairs that are taken: the edges, and then those that have been drawn.
class Taken {
 public:
  Taken(Pairs pairs, int64_t most, Allocator& memory) : pairs_(pairs) {
    numbering_.reserve(most + 1, memory);
  }

  int64_t size() const { return numbering_.size(); }
  void prefetch(int64_t source, int64_t target) const { numbering_.prefetch(key(source, target)); }

  /// Whether the pair is allowed, and was free.
  bool take(int64_t source, int64_t target) {
    if (pairs_ != Pairs::kBipartite && source == target) return false;
    const int64_t before = size();
    return numbering_.number(key(source, target), before) == before;
  }

 private:
  uint64_t key(int64_t source, int64_t target) const {
    if (pairs_ == Pairs::kUndirected && source > target) std::swap(source, target);
    return static_cast<uint64_t>(source) << 32 ^ static_cast<uint64_t>(target);
  }

  Pairs pairs_;
  Numbering numbering_;
};

constexpr int64_t kAhead = 16;

void take_edges(const ArrayView& edges, int64_t num_src, int64_t num_dst, Taken& taken) {
  const int64_t count = edges.shape[1];
  const auto* sources = static_cast<const int64_t*>(edges.data);
  const int64_t* targets = sources + count;
  for (int64_t e = 0; e < count; ++e) {
    if (sources[e] < 0 || sources[e] >= num_src || targets[e] < 0 || targets[e] >= num_dst) {
      throw std::out_of_range("edge_index must hold nodes below " + std::to_string(num_src) +
                              " and " + std::to_string(num_dst) + ", got " +
                              std::to_string(sources[e]) + " and " + std::to_string(targets[e]));
    }
    if (e + kAhead < count) taken.prefetch(sources[e + kAhead], targets[e + kAhead]);
    taken.take(sources[e], targets[e]);
  }
}

}  // namespace

Buffer<int64_t> sample_non_edges(const ArrayView& edges, int64_t num_src, int64_t num_dst,
                                 Pairs pairs, int64_t count, uint64_t seed,
                                 const Context& context) {
  const Check check("edge_index", edges, Device{}, "the sampler's");
  check.dtype(DType::kInt64).ndim(2, 2, "[2, E]").shape({2, edges.shape[1]}).contiguous();
  if (std::min({num_src, num_dst, count}) < 0 || std::max(num_src, num_dst) > kMaxNodes ||
      (pairs != Pairs::kBipartite && num_src != num_dst)) {
    throw std::invalid_argument("the numbers of nodes and of samples must be from 0 to 2^31 - 1");
  }
  int64_t all = num_src * (pairs == Pairs::kBipartite ? num_dst : num_dst - 1);
  all /= pairs == Pairs::kUndirected ? 2 : 1;
  count = std::min(count, all);
  if (count > kMaxEdges) throw std::length_error("a sample must have under 2^32 edges");
  // Where most draws would be wasted, it is quicker to list the free pairs.
  const bool lists = all <= 2 * (edges.shape[1] + count);
  Taken taken(pairs, lists ? all : edges.shape[1] + count, *context.allocator);
  take_edges(edges, num_src, num_dst, taken);
  count = std::min(count, all - taken.size());

  Buffer<int64_t> result(*context.allocator, 2 * count);
  Draws draws(seed, 0);
  std::vector<std::pair<int64_t, int64_t>> candidates;
  for (int64_t source = 0; lists && count > 0 && source < num_src; ++source) {
    for (int64_t target = 0; target < num_dst; ++target) {
      if (taken.take(source, target)) candidates.emplace_back(source, target);
    }
  }
  for (int64_t i = 0; lists && i < count; ++i) {
    std::swap(candidates[i], candidates[i + draws.below(std::ssize(candidates) - i)]);
    result[i] = candidates[i].first;
    result[count + i] = candidates[i].second;
  }
  candidates.resize(4 * kAhead);
  for (int64_t found = 0; !lists && found < count;) {
    for (auto& [source, target] : candidates) {
      source = draws.below(num_src);
      target = draws.below(num_dst);
      taken.prefetch(source, target);
    }
    for (const auto& [source, target] : candidates) {
      if (found == count || !taken.take(source, target)) continue;
      result[found] = source;
      result[count + found++] = target;
    }
  }
  return result;
}

}  // namespace rowfold::sampling

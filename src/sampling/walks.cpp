#include <cmath>

#include "core/runtime/parallel.h"
#include "sampling/parts.h"

namespace rowfold::sampling {
namespace {

class Walker {
 public:
  Walker(const Adjacency& graph, double p, double q)
      : graph_(graph), back_(1 / p), away_(1 / q), most_(std::max({back_, away_, 1.0})) {}

  /// The edge that leaves `node`, which was reached from `previous` unless that is -1.
  int64_t step(int64_t previous, int64_t node, Draws& draws) {
    const Range range = graph_.of(node, complaint);
    if (range.size() == 0) return -1;
    const bool is_fair = previous < 0 || (back_ == 1 && away_ == 1);
    // Rejection is quick unless nearly all of the node's edges are unlikely ones.
    for (int attempt = 0; attempt < 32; ++attempt) {
      const int64_t edge = range.first + draws.below(range.size());
      if (is_fair || draws.fraction() * most_ < weight(previous, edge)) return edge;
    }
    int64_t chosen = range.first;
    double sum = 0;
    for (int64_t edge = range.first; edge < range.last; ++edge) {
      const double share = weight(previous, edge);
      sum += share;
      if (draws.fraction() * sum < share) chosen = edge;
    }
    return chosen;
  }

  int64_t end_node(int64_t edge) const { return graph_.neighbors[edge]; }

  Complaint complaint;

 private:
  double weight(int64_t previous, int64_t edge) {
    const int64_t next = graph_.neighbors[edge];
    if (next == previous) return back_;
    const Range near = graph_.of(previous, complaint);
    const int64_t place = end_of(near, [&](int64_t e) { return graph_.neighbors[e] < next; });
    return place < near.last && graph_.neighbors[place] == next ? 1 : away_;
  }

  Neighborhoods graph_;
  double back_;
  double away_;
  double most_;
};

}  // namespace

void walk_randomly(const Adjacency& graph, const ArrayView& starts, double p, double q,
                   uint64_t seed, const ArrayView& nodes, const ArrayView& edges,
                   const Context& context) {
  if (!(p > 0 && q > 0 && std::isfinite(p + q + 1 / p + 1 / q))) {
    throw std::invalid_argument("p and q must be positive and finite");
  }
  const Integers first_nodes("the starts", starts);
  Check("edges", edges, Device{}).dtype(DType::kInt64).ndim(2, 2, "[walks, steps]").contiguous();
  const int64_t steps = edges.shape[1];
  Check("edges", edges, Device{}).rows(first_nodes.size(), "start");
  Check("nodes", nodes, Device{})
      .dtype(DType::kInt64)
      .shape({first_nodes.size(), steps + 1})
      .contiguous();
  Walker walker(graph, p, q);
  const int threads = threads_for(nodes.size() * 256, context.threads);
  parallel_for(first_nodes.size(), threads, [&](int64_t first, int64_t last, int) {
    for (int64_t walk = first; walk < last; ++walk) {
      int64_t* const path = static_cast<int64_t*>(nodes.data) + walk * (steps + 1);
      Draws draws(seed, walk);
      path[0] = first_nodes[walk];
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t edge = walker.step(i > 0 ? path[i - 1] : -1, path[i], draws);
        static_cast<int64_t*>(edges.data)[walk * steps + i] = edge;
        path[i + 1] = edge < 0 ? path[i] : walker.end_node(edge);
      }
    }
  });
  walker.complaint.throw_if_made();
}

}  // namespace rowfold::sampling

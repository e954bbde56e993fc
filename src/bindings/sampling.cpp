// Each result is a NumPy array that owns its memory, since its size is not known beforehand.
#include "sampling/sampling.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "bindings/context.h"
#include "bindings/signals.h"
#include "core/neighbors.h"
#include "rowfold/graph.h"

namespace rowfold::bindings {
namespace {

using sampling::Ids;

// Offsets, neighbours, the types of source and target, fan-outs, weights, and the times of the
// sources and of the edges.
using RelationParts =
    std::tuple<Input, Input, int, int, std::vector<int64_t>, nb::object, nb::object, nb::object>;

template <class F>
auto unlocked(const F& f) {
  const HeedingSignals without_gil;
  return f();
}

nb::object as_array(Ids& ids) {
  return nb::cast(released<int64_t>(ids.memory, ids.size));
}

nb::tuple sample_neighbors(const std::vector<RelationParts>& parts, const std::vector<Input>& seeds,
                           const nb::object& seed_times, bool replace, bool disjoint,
                           bool takes_last, uint64_t seed, const Context& context) {
  std::vector<Input> held;
  const auto optional = [&](std::string_view name, const nb::object& array) {
    return array.is_none() ? ArrayView{} : view(name, held.emplace_back(nb::cast<Input>(array)));
  };
  std::vector<sampling::Relation> relations;
  relations.reserve(parts.size());
  for (const auto& [offsets, neighbors, source, target, fanouts, weights, source_times,
                    edge_times] : parts) {
    relations.push_back({{view("the offsets", offsets), view("the neighbours", neighbors)},
                         source,
                         target,
                         fanouts,
                         optional("the weights", weights),
                         optional("the times", source_times),
                         optional("the times", edge_times)});
  }
  std::vector<ArrayView> views;
  views.reserve(seeds.size());
  for (const Input& each : seeds) views.push_back(view("the seeds", each));
  const sampling::NeighborOptions options{replace, disjoint, takes_last,
                                          optional("the times", seed_times), seed};
  sampling::Sample sample =
      unlocked([&] { return sampling::sample_neighbors(relations, views, options, context); });

  nb::list nodes;
  nb::list edges;
  for (auto& [ids, owners, per_hop] : sample.nodes) {
    nodes.append(nb::make_tuple(as_array(ids), as_array(owners), per_hop));
  }
  for (auto& [sources, targets, ids, per_hop] : sample.edges) {
    edges.append(nb::make_tuple(as_array(sources), as_array(targets), as_array(ids), per_hop));
  }
  return nb::make_tuple(nodes, edges);
}

// The plan's own arrays, which keep the graph alive.
nb::tuple adjacency_of(nb::handle owner, const Context& context) {
  const PlanView& plan = nb::cast<const Graph&>(owner).by_target(context);
  if (plan.device != Device{}) throw std::invalid_argument("the graph must be on the cpu");
  const auto borrowed = [&]<class T>(const T* data, int64_t size) {
    return nb::ndarray<nb::numpy, const T>(data, {static_cast<size_t>(size)}, owner);
  };
  return nb::make_tuple(borrowed(plan.offsets, plan.num_rows + 1),
                        borrowed(plan.neighbors, plan.num_edges),
                        borrowed(plan.edge_ids, plan.num_edges));
}

}  // namespace

void bind_sampling(nb::module_& module) {
  module.def("sample_neighbors", sample_neighbors, nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
  module.def("adjacency_of", adjacency_of);
  module.def(
      "walk_randomly",
      [](const Input& offsets, const Input& neighbors, const Input& starts, double p, double q,
         uint64_t seed, const Output& nodes, const Output& edges, const Context& context) {
        sampling::walk_randomly({view("the offsets", offsets), view("the neighbours", neighbors)},
                                view("the starts", starts), p, q, seed, view("nodes", nodes),
                                view("edges", edges), context);
      },
      nb::call_guard<HeedingSignals>());
  module.def("sample_non_edges", [](const Input& edges, int64_t num_src, int64_t num_dst, int pairs,
                                    int64_t count, uint64_t seed, const Context& context) {
    Buffer<int64_t> result = unlocked([&] {
      return sampling::sample_non_edges(view("edge_index", edges), num_src, num_dst,
                                        static_cast<sampling::Pairs>(pairs), count, seed, context);
    });
    return released<int64_t>(result, result.size());
  });
  module.def(
      "number_distinct",
      [](const Input& ids, const Output& distinct, const Output& places) {
        return sampling::number_distinct(view("ids", ids), view("distinct", distinct),
                                         view("places", places));
      },
      nb::call_guard<nb::gil_scoped_release>());
  module.def("search_neighbors", [](const Input& x, const Input& x_starts, const Input& y,
                                    const Input& y_starts, int64_t most, double radius,
                                    bool skips_self, int64_t max_bytes, const Context& context) {
    Buffer<int64_t> result = unlocked([&] {
      return search_neighbors({view("x", x), view("ptr_x", x_starts)},
                              {view("y", y), view("ptr_y", y_starts)},
                              {most, radius, skips_self, max_bytes}, context);
    });
    return released<int64_t>(result, result.size());
  });
  module.def(
      "sample_farthest",
      [](const Input& x, const Input& starts, const Input& chosen_starts, const Output& chosen,
         const Context& context) {
        sample_farthest({view("x", x), view("ptr", starts)}, view("ptr", chosen_starts),
                        view("chosen", chosen), context);
      },
      nb::call_guard<HeedingSignals>());
}

}  // namespace rowfold::bindings

#include "rowfold/graph.h"

#include "bindings/arrays.h"
#include "bindings/context.h"
#include "bindings/signals.h"

namespace rowfold::bindings {
namespace {

const PlanView& plan_of(const Graph& graph, const Context& context) {
  const HeedingSignals unlocked;
  return graph.by_target(context);
}

nb::dict plan_stats(const Graph& graph, const Context& context) {
  const DegreeStats& stats = plan_of(graph, context).stats;
  nb::dict result;
  result["max_degree"] = stats.max_degree;
  result["empty_rows"] = stats.empty_rows;
  result["light_rows"] = stats.light_rows;
  result["medium_rows"] = stats.medium_rows;
  result["heavy_rows"] = stats.heavy_rows;
  result["scatter"] = stats.scatter;
  return result;
}

}  // namespace

void bind_graph(nb::module_& module) {
  const nb::call_guard<HeedingSignals> without_gil;
  nb::class_<Graph>(module, "Graph")
      .def_static(
          "from_edges",
          [](const Input& edge_index, int64_t num_src, int64_t num_dst, const Context& context) {
            return Graph::from_edges(view("edge_index", edge_index), num_src, num_dst, context);
          },
          without_gil)
      .def_static(
          "from_csr",
          [](const Input& indptr, const Input& indices, int64_t num_src, const Context& context) {
            return Graph::from_csr(view("indptr", indptr), view("indices", indices), num_src,
                                   context);
          },
          without_gil)
      .def_prop_ro("num_src", &Graph::num_src)
      .def_prop_ro("num_dst", &Graph::num_dst)
      .def_prop_ro("num_edges", &Graph::num_edges)
      .def_prop_ro("nbytes", &Graph::bytes)
      .def_prop_ro("cuda_index",
                   [](const Graph& graph) {
                     const Device device = graph.device();
                     return device == Device{} ? nb::none() : nb::cast(device.index);
                   })
      .def("reversed", &Graph::reversed)
      .def(
          "with_self_loops",
          [](const Graph& graph, const Context& context) { return graph.with_self_loops(context); },
          without_gil)
      .def("prefix", &Graph::prefix, without_gil)
      .def(
          "copy_edges",
          [](const Graph& graph, const Output& edge_index, const Context& context) {
            graph.copy_edges(view("edge_index", edge_index), context);
          },
          without_gil)
      .def("stats", plan_stats);
}

}  // namespace rowfold::bindings

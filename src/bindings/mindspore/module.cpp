// A second Python module in _core's shared object, which only rowfold.mindspore loads.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include "ascend/kernels/layout.h"
#include "ascend/plan.h"
#include "bindings/mindspore/call.h"

namespace rowfold::mindspore {
namespace {

// Its bytes and its number of columns.
nanobind::tuple matrix(const std::vector<int32_t>& words, int columns) {
  return nanobind::make_tuple(nanobind::bytes(words.data(), words.size() * sizeof(int32_t)),
                              columns);
}

nanobind::tuple matrices_of(const ascend::Plan& plan) {
  return nanobind::make_tuple(matrix(plan.stages, ascend::kStageColumns),
                              matrix(plan.segments, ascend::kSegmentColumns),
                              matrix(plan.edges, ascend::kEdgeColumns));
}

}  // namespace
}  // namespace rowfold::mindspore

NB_MODULE(_mindspore, module) {  // NOLINT
  using namespace rowfold;
  module.def("last_error", mindspore::last_error);
  module.def("plan_spmm", [](const Graph& graph, Reduce reduce, bool transposed, int64_t cores) {
    return mindspore::matrices_of([&] {
      // It may wait for a transpose whose builder needs the GIL to look for signals.
      const nanobind::gil_scoped_release unlocked;
      return ascend::plan_spmm(graph, reduce, transposed, cores);
    }());
  });
  module.def("plan_weight_gradient", [](const Graph& graph, Reduce reduce) {
    const std::vector<int32_t> edges = [&] {
      const nanobind::gil_scoped_release unlocked;
      return ascend::plan_weight_gradient(graph, reduce);
    }();
    return mindspore::matrix(edges, ascend::kEdgeColumns);
  });
  module.def("plan_update", [](const Batch& batch, int64_t cores) {
    return mindspore::matrices_of(ascend::plan_update(batch, 0, cores));
  });
}

// Each operation writes to arrays that Python has allocated, and runs without the GIL.
#include <nanobind/stl/vector.h>

#include "bindings/arrays.h"
#include "bindings/choices.h"
#include "bindings/context.h"
#include "core/dense.h"
#include "core/dropout.h"
#include "core/gather_probe.h"
#include "rowfold/aggregate.h"
#include "rowfold/aggregate_linear.h"
#include "rowfold/aggregate_relu.h"
#include "rowfold/edge_dot.h"
#include "rowfold/quantize.h"
#include "rowfold/statistics.h"

namespace rowfold::bindings {
namespace {

constexpr nb::call_guard<nb::gil_scoped_release> kWithoutGil;
constexpr auto kRequired = nb::arg().noconvert();
constexpr auto kOptional = nb::arg().noconvert().none();

void bind_statistics(nb::module_& module) {
  bind_choices<Statistic>(module, "Statistic");

  module.def(
      "statistics",
      [](const Graph& graph, const std::vector<Statistic>& wanted, const Input& x,
         const Input& weight, const Output& out, const Output& moments, const Output& winners,
         const Context& context) {
        statistics(graph,
                   {wanted, view("x", x), view("edge_weight", weight), view("out", out),
                    view("moments", moments), view("winners", winners)},
                   context);
      },
      kRequired, kRequired, kRequired, kOptional, kRequired, kOptional, kOptional, kRequired,
      kWithoutGil);
}

template <class Array>
ReluInputs relu_inputs(const Array& x, const Array& features, const Array& projection) {
  return {view("x", x), view("edge_feat", features), view("edge_projection", projection)};
}

void bind_aggregate_relu(nb::module_& module) {
  module.def(
      "aggregate_relu",
      [](const Graph& graph, const Input& x, const Input& features, const Input& projection,
         const Output& out, const Context& context) {
        aggregate_relu(graph, relu_inputs(x, features, projection), view("out", out), context);
      },
      kRequired, kRequired, kRequired, kOptional, kRequired, kRequired, kWithoutGil);

  module.def(
      "aggregate_relu_backward",
      [](const Graph& graph, const Input& x, const Input& features, const Input& projection,
         const Input& grad_out, const Output& grad_x, const Output& grad_features,
         const Output& grad_projection, const Context& context) {
        aggregate_relu_backward(graph, relu_inputs(x, features, projection),
                                view("grad_out", grad_out),
                                relu_inputs(grad_x, grad_features, grad_projection), context);
      },
      kRequired, kRequired, kRequired, kOptional, kRequired, kOptional, kOptional, kOptional,
      kRequired, kWithoutGil);
}

void bind_quantized(nb::module_& module) {
  module.def(
      "quantize",
      [](const Input& x, const Output& values, const Output& scales, const Context& context) {
        quantize({view("x", x), view("values", values), view("scales", scales)}, context);
      },
      kRequired, kRequired, kRequired, kRequired, kWithoutGil);

  module.def(
      "aggregate_quantized",
      [](const Graph& graph, Reduce reduce, const Input& values, const Input& scales,
         const Input& weight, const Output& out, const Context& context) {
        aggregate(graph,
                  {.reduce = reduce,
                   .x = view("x", values),
                   .edge_weight = view("edge_weight", weight),
                   .out = view("out", out),
                   .x_scale = view("x_scale", scales)},
                  context);
      },
      kRequired, kRequired, kRequired, kRequired, kOptional, kRequired, kRequired, kWithoutGil);
}

void bind_aggregate_linear(nb::module_& module) {
  module.def(
      "aggregate_linear",
      [](const Graph& graph, Reduce reduce, bool transposed, const Input& x,
         const Input& edge_weight, const Input& weight, const Input& bias, const Output& out,
         const Output& aggregated, const Context& context) {
        aggregate_linear(
            graph,
            {reduce, view("x", x), view("edge_weight", edge_weight), view("weight", weight),
             view("bias", bias), view("out", out), view("aggregated", aggregated), transposed},
            context);
      },
      kRequired, kRequired, kRequired, kRequired, kOptional, kRequired, kOptional, kRequired,
      kOptional, kRequired, kWithoutGil);
}

void bind_dense(nb::module_& module) {
  module.def(
      "multiply",
      [](const Input& tall, const Input& small, const Input& start, const Output& out,
         bool is_transposed, bool rectifies, bool skips_zeros, const Context& context) {
        multiply(view("tall", tall), view("small", small), view("start", start), view("out", out),
                 context, {is_transposed, rectifies, skips_zeros});
      },
      kRequired, kRequired, kOptional, kRequired, kRequired, kRequired, kRequired, nb::arg(),
      kWithoutGil);

  module.def(
      "multiply_transposed",
      [](const Input& left, const Input& right, const Output& out, bool skips_zeros,
         const Context& context) {
        multiply_transposed(view("left", left), view("right", right), view("out", out), context,
                            skips_zeros);
      },
      kRequired, kRequired, kRequired, kRequired, nb::arg(), kWithoutGil);

  module.def(
      "multiply_groups",
      [](const Input& x, const Input& weights, const Input& y, const Input& sizes, int result,
         const Context& context) {
        const GroupedArgs args{view("x", x), view("weights", weights), view("y", y),
                               view("sizes", sizes)};
        multiply_groups(args, static_cast<GroupedResult>(result), context);
      },
      kWithoutGil);

  module.def(
      "dropout",
      [](const Input& x, double chance, const Input& seed, const Output& out,
         const Context& context) {
        dropout(view("x", x), chance, view("seed", seed), view("out", out), context);
      },
      kRequired, nb::arg(), kRequired, kRequired, nb::arg(), kWithoutGil);
}

}  // namespace

void bind_operations(nb::module_& module) {
  bind_statistics(module);
  bind_aggregate_relu(module);
  bind_quantized(module);
  bind_aggregate_linear(module);
  bind_dense(module);

  bind_choices<Reduce>(module, "Reduce");

  module.def(
      "aggregate",
      [](const Graph& graph, Reduce reduce, bool transposed, const Input& x, const Input& weight,
         const Output& out, const Output& winner, const Context& context) {
        aggregate(graph,
                  {reduce, view("x", x), view("edge_weight", weight), view("out", out),
                   view("winner", winner), transposed},
                  context);
      },
      kRequired, kRequired, kRequired, kRequired, kOptional, kRequired, kOptional, kRequired,
      kWithoutGil);

  module.def(
      "extremum_backward",
      [](const Graph& graph, const Input& grad_out, const Input& winner, const Input& weight,
         const Input& x, const Output& grad_x, const Output& grad_weight, const Context& context) {
        extremum_backward(
            graph,
            {view("grad_out", grad_out), view("winner", winner), view("edge_weight", weight),
             view("x", x), view("grad_x", grad_x), view("grad_weight", grad_weight)},
            context);
      },
      kRequired, kRequired, kRequired, kOptional, kOptional, kOptional, kOptional, kRequired,
      kWithoutGil);

  module.def(
      "edge_dot",
      [](const Graph& graph, bool mean, const Input& x_src, const Input& x_dst, const Output& out,
         const Context& context) {
        edge_dot(graph, {view("x_src", x_src), view("x_dst", x_dst), view("out", out), mean},
                 context);
      },
      kWithoutGil);

  module.def(
      "gather_probe",
      [](const Graph& graph, const Input& table, int ahead, const Context& context) {
        return gather_probe(graph, view("table", table), ahead, context);
      },
      kWithoutGil);
}

}  // namespace rowfold::bindings

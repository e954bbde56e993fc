// Message programs. Only rowfold's compiler writes them, so their instructions are trusted.
#include "core/message.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings/arrays.h"
#include "bindings/context.h"
#include "core/check.h"
#include "core/cuda_backend.h"

namespace rowfold::bindings {
namespace {

using message::Program;
using PackedArray = std::array<int64_t, 3>;
/// An opcode, a function, a shape, four operands of six numbers each, and `has_few_terms`.
using PackedInstruction = std::array<int64_t, 30>;

message::Instruction unpack(const PackedInstruction& words) {
  const auto operand = [&](int64_t number) {
    const int64_t* x = &words[5 + 6 * number];
    return message::Operand{
        static_cast<int>(x[0]), static_cast<int>(x[1]), x[2], {x[3], x[4], x[5]}};
  };
  return {static_cast<message::Opcode>(words[0]), static_cast<message::Function>(words[1]),
          {words[2], words[3], words[4]},         operand(0),
          {operand(1), operand(2), operand(3)},   words[29] != 0};
}

}  // namespace

void bind_message(nb::module_& module) {
  nb::list names;
#define ROWFOLD_NAME(name, arity, formula) names.append(#name);
  ROWFOLD_FUNCTIONS(ROWFOLD_NAME)
#undef ROWFOLD_NAME
  module.attr("MESSAGE_FUNCTIONS") = names;

  nb::class_<Program>(module, "MessageProgram")
      .def("__init__",
           [](Program* self, const std::vector<PackedArray>& arrays, int inputs, int outputs,
              const std::vector<PackedInstruction>& instructions, int tile) {
             new (self) Program{{}, inputs, outputs, {}, std::clamp(tile, 1, message::kMaxTile)};
             for (const auto& [place, width, start] : arrays) {
               self->arrays.push_back({static_cast<message::Place>(place), width, start});
             }
             for (const auto& words : instructions) self->instructions.push_back(unpack(words));
           })
      .def(
          "run",
          [](const Program& program, const Graph& graph, bool is_double,
             const std::vector<Output>& arrays, const Context& context) {
            std::vector<ArrayView> views;
            for (const Output& array : arrays) views.push_back(view("message", array));
            message::run(graph, program, is_double ? DType::kFloat64 : DType::kFloat32, views,
                         context);
          },
          nb::call_guard<nb::gil_scoped_release>());

  nb::class_<CompiledMessage>(module, "CompiledMessage")
      .def("__init__",
           [](CompiledMessage* self, const nb::bytes& image, int lanes, int64_t state,
              int64_t totals, int64_t shared, const Context& context) {
             void* const kernel = cuda_backend().load_message(image.data(), context);
             new (self) CompiledMessage{kernel, lanes, state, totals, shared};
           })
      .def(
          "run",
          [](const CompiledMessage& message, const Graph& graph, const std::vector<Output>& arrays,
             const Context& context) {
            std::vector<ArrayView> views;
            for (const Output& array : arrays) {
              views.push_back(view("message", array));
              Check("an array of the message", views.back(), graph.device())
                  .ndim(2, 2, "[rows, columns]")
                  .dense_rows();
            }
            cuda_backend().run_message(message, graph.by_target(context), views, context);
          },
          nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace rowfold::bindings

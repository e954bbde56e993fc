#include "core/message.h"

#include <stdexcept>
#include <string>

#include "core/check.h"
#include "core/kernels.h"

namespace rowfold::message {
namespace {

void check_array(const Graph& graph, const Array& declared, DType dtype, const ArrayView& array) {
  const Check check("an array of the message", array, Device{}, "the interpreter's");
  check.ndim(2, 2, "[rows, columns]").dense_rows();
  int64_t rows = 1;
  if (declared.place == Place::kSource) rows = graph.num_src();
  if (declared.place == Place::kTarget) rows = graph.num_dst();
  if (declared.place == Place::kEdge || declared.place == Place::kIds) rows = graph.num_edges();
  if (declared.place == Place::kTable) rows = array.shape[0];
  check.shape({rows, declared.width});
  if (declared.place == Place::kIds || declared.place == Place::kSeed) {
    check.dtype(DType::kInt64);
  } else if (size_of(array.dtype) < size_of(dtype)) {
    check.dtype(dtype);
  }
}

void check_ids(const ArrayView& ids, int64_t rows) {
  for (int64_t edge = 0; edge < ids.shape[0]; ++edge) {
    const int64_t id = static_cast<const int64_t*>(ids.data)[edge * ids.strides[0]];
    if (id >= 0 && id < rows && id <= kMaxNodes) continue;
    throw std::out_of_range("edge " + std::to_string(edge) + " has the index " +
                            std::to_string(id) + ", but the table has " + std::to_string(rows) +
                            " rows");
  }
}

}  // namespace

void run(const Graph& graph, const Program& program, DType dtype, std::span<const ArrayView> arrays,
         const Context& context) {
  if (graph.device() != Device{} || std::ssize(arrays) != program.inputs + program.outputs) {
    throw std::invalid_argument("a message needs a graph on the CPU, and each of its arrays");
  }
  std::vector<Rows> rows;
  std::vector<int64_t> lengths;
  for (size_t i = 0; i < arrays.size(); ++i) {
    check_array(graph, program.arrays[i], dtype, arrays[i]);
    rows.push_back(rows_of(arrays[i]));
    lengths.push_back(arrays[i].shape[0]);
  }
  for (const Instruction& step : program.instructions) {
    for (const Operand& operand : {step.out, step.args[0], step.args[1], step.args[2]}) {
      if (operand.ids >= 0) check_ids(arrays[operand.ids], lengths[operand.array]);
    }
  }
  kernels({}, context)
      .message({.plan = graph.by_target(context),
                .dtype = dtype,
                .arrays = program.arrays.data(),
                .rows = rows.data(),
                .lengths = lengths.data(),
                .num_arrays = static_cast<int>(program.arrays.size()),
                .inputs = program.inputs,
                .outputs = program.outputs,
                .instructions = program.instructions.data(),
                .num_instructions = static_cast<int>(program.instructions.size()),
                .tile = program.tile},
               context);
}

}  // namespace rowfold::message

#include "operator.h"

#include <algorithm>

extern "C" {
void rowfold_spmm(GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR);
void rowfold_weight_gradient(GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR);
void rowfold_embedding_update(GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR,
                              GM_ADDR, GM_ADDR, GM_ADDR, GM_ADDR);
}

namespace rowfold::test {
namespace {

template <class... Addresses>
void enter(void (*kernel)(Addresses...), const std::vector<uint8_t*>& arguments) {
  npu::require(arguments.size() == sizeof...(Addresses), "the kernel differs from its definition");
  [&]<size_t... kAt>(std::index_sequence<kAt...>) {
    kernel(arguments[kAt]...);
  }(std::index_sequence_for<Addresses...>());
}

/// Each tensor lists a dtype for each variant of the operator.
bool has_variant(const ops::OpDef& definition, const std::map<std::string, Operand>& tensors) {
  for (size_t variant = 0; variant < definition.outputs.at(0).dtypes.size(); ++variant) {
    const auto fits = [&](const ops::OpParamDef& tensor) {
      return tensor.dtypes.at(variant) == tensors.at(tensor.name).dtype;
    };
    if (std::ranges::all_of(definition.inputs, fits) && fits(definition.outputs[0])) return true;
  }
  return false;
}

}  // namespace

bool run_operator(const std::string& name, const std::map<std::string, Operand>& tensors,
                  const std::map<std::string, double>& attributes) {
  const ops::OpDef& definition = ops::registry().at(name);
  if (!has_variant(definition, tensors)) return false;
  gert::TilingContext context;
  std::vector<uint8_t*> arguments;
  for (const ops::OpParamDef& input : definition.inputs) {
    const Operand& tensor = tensors.at(input.name);
    context.inputs.emplace_back();
    if (tensor.data != nullptr || input.is_required) {
      context.inputs.back() = gert::StorageShape{{tensor.shape}};
      context.descriptions.push_back({tensor.dtype});
    }
    arguments.push_back(tensor.data);
  }
  for (const ops::OpAttrDef& attribute : definition.attrs) {
    const double value = attributes.at(attribute.name);
    context.attrs.values.emplace_back(static_cast<float>(value));
    if (attribute.is_integer) context.attrs.values.back() = static_cast<int64_t>(value);
  }
  const Operand& output = tensors.at(definition.outputs.at(0).name);
  context.output = {{output.shape}};
  if (definition.ai_core.tiling(&context) != ge::GRAPH_SUCCESS) return false;

  const npu::Memory workspace(static_cast<int64_t>(context.workspace_bytes));
  arguments.insert(arguments.end(), {output.data, workspace.data(), context.tiling.data()});
  npu::launch(context.cores, [&] {
    if (name == "RowfoldWeightGradient") return enter(rowfold_weight_gradient, arguments);
    npu::require(context.schedule_mode == 1, "SyncAll needs all cores to start together");
    if (name == "RowfoldSpmm") return enter(rowfold_spmm, arguments);
    enter(rowfold_embedding_update, arguments);
  });
  return true;
}

}  // namespace rowfold::test

// The operators as CANN knows them. From these it generates aclnnRowfoldSpmm and
// aclnnRowfoldEmbeddingUpdate, which MindSpore calls: see python/rowfold/mindspore/ascend.py.
#include <cstdio>

#include "../tiling.h"
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace rowfold::ascend {
namespace {

// Both operators' inputs begin with the plan.
constexpr size_t kStagesInput = 0;
constexpr size_t kXInput = 3;
constexpr size_t kEdgeWeightInput = 4;
constexpr size_t kWeightsInput = 4;
constexpr size_t kFirstStateInput = 5;
constexpr size_t kSecondStateInput = 6;
constexpr size_t kSampleWeightsInput = 7;

const gert::Shape& matrix(gert::TilingContext* context, size_t input, const std::string& name) {
  const gert::Shape& shape = context->GetInputShape(input)->GetStorageShape();
  require(shape.GetDimNum() == 2, name + " must have 2 dimensions", shape.GetDimNum());
  return shape;
}

int64_t optional_size(gert::TilingContext* context, size_t input) {
  const gert::StorageShape* shape = context->GetOptionalInputShape(input);
  return shape == nullptr ? 0 : shape->GetStorageShape().GetShapeSize();
}

FoldTiling tile_spmm(gert::TilingContext* context, const Chip& chip) {
  const int64_t width = matrix(context, kXInput, "x").GetDim(1);
  const int64_t expected = *context->GetAttrs()->GetAttrPointer<int64_t>(0) * width;
  const int64_t size = context->GetOutputShape(0)->GetStorageShape().GetShapeSize();
  require(size == expected, "out must have " + std::to_string(expected) + " elements", size);
  return spmm_tiling(chip, width, optional_size(context, kEdgeWeightInput) > 0);
}

UpdateTiling tile_update(gert::TilingContext* context, const Chip& chip) {
  const gert::RuntimeAttrs* attrs = context->GetAttrs();
  const auto integer = [&](size_t i) { return *attrs->GetAttrPointer<int64_t>(i); };
  const auto real = [&](size_t i) { return *attrs->GetAttrPointer<float>(i); };
  const gert::Shape& table = matrix(context, kWeightsInput, "weights");
  const UpdateTiling tiling = update_tiling(
      chip, table.GetDim(1), optional_size(context, kSampleWeightsInput) > 0,
      {integer(0), real(1), real(2), real(3), real(4), integer(5), real(6), real(7), real(8)});

  const int64_t whole =
      tiling.optimizer == kRowwiseAdagrad ? table.GetDim(0) : table.GetShapeSize();
  const auto check_state = [&](const std::string& name, size_t input, bool is_needed) {
    const int64_t expected = is_needed ? whole : 0;
    const int64_t size = optional_size(context, input);
    require(size == expected, name + " must have " + std::to_string(expected) + " elements", size);
  };
  check_state("first_state", kFirstStateInput, tiling.num_states > 0);
  check_state("second_state", kSecondStateInput, tiling.num_states > 1);
  return tiling;
}

int64_t width_of(const FoldTiling& tiling) {
  return tiling.width;
}
int64_t width_of(const UpdateTiling& tiling) {
  return tiling.fold.width;
}

template <class Tiling, Tiling (*kTile)(gert::TilingContext*, const Chip&)>
ge::graphStatus tile(gert::TilingContext* context) {
  try {
    const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    uint64_t ub_bytes = 0;
    platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub_bytes);
    const Chip chip{platform.GetCoreNumAiv(), static_cast<int64_t>(ub_bytes)};
    const int64_t cores = matrix(context, kStagesInput, "stages").GetDim(0);
    check_cores(cores, chip);

    const Tiling tiling = kTile(context, chip);
    Tiling* const data = context->GetTilingData<Tiling>();
    size_t* const workspace = context->GetWorkspaceSizes(1);
    if (data == nullptr || workspace == nullptr) {
      throw std::runtime_error("CANN has no room for the tiling or for the workspace's size");
    }
    *data = tiling;
    context->SetBlockDim(static_cast<uint32_t>(cores));
    context->SetScheduleMode(1);  // All cores start together, as SyncAll needs.
    *workspace = platform.GetLibApiWorkSpaceSize() + workspace_bytes(cores, width_of(tiling));
    return ge::GRAPH_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowfold: %s\n", error.what());
    return ge::GRAPH_FAILED;
  }
}

ops::OpParamDef& declare(ops::OpParamDef& tensor, ge::DataType dtype,
                         ops::Option option = ops::REQUIRED) {
  return tensor.ParamType(option).DataType({dtype}).Format({ge::FORMAT_ND});
}

constexpr const char* kPlan[] = {"stages", "segments", "edges"};

}  // namespace
}  // namespace rowfold::ascend

// The caller allocates the outputs, so neither operator infers shapes.
namespace ops {

class RowfoldSpmm : public OpDef {
 public:
  explicit RowfoldSpmm(const char* name) : OpDef(name) {
    using namespace rowfold::ascend;
    for (const char* matrix : kPlan) declare(Input(matrix), ge::DT_INT32).AutoContiguous();
    declare(Input("x"), ge::DT_FLOAT).AutoContiguous();
    declare(Input("edge_weight"), ge::DT_FLOAT, OPTIONAL).AutoContiguous();
    declare(Output("out"), ge::DT_FLOAT);
    Attr("rows").AttrType(REQUIRED).Int();
    AICore().SetTiling(tile<FoldTiling, tile_spmm>).AddConfig("ascend910b");
  }
};
OP_ADD(RowfoldSpmm);

/// It writes the weights and state in place. `done` holds no value: an operator needs an output.
/// AutoContiguous on one input would apply to all, and the update of a copy would be lost.
class RowfoldEmbeddingUpdate : public OpDef {
 public:
  explicit RowfoldEmbeddingUpdate(const char* name) : OpDef(name) {
    using namespace rowfold::ascend;
    for (const char* matrix : kPlan) declare(Input(matrix), ge::DT_INT32);
    declare(Input("grad_out"), ge::DT_FLOAT);
    declare(Input("weights"), ge::DT_FLOAT);
    declare(Input("first_state"), ge::DT_FLOAT, OPTIONAL);
    declare(Input("second_state"), ge::DT_FLOAT, OPTIONAL);
    declare(Input("sample_weights"), ge::DT_FLOAT, OPTIONAL);
    declare(Output("done"), ge::DT_FLOAT);
    Attr("optimizer").AttrType(REQUIRED).Int();
    Attr("learning_rate").AttrType(REQUIRED).Float();
    Attr("eps").AttrType(REQUIRED).Float();
    Attr("beta1").AttrType(REQUIRED).Float();
    Attr("beta2").AttrType(REQUIRED).Float();
    Attr("step").AttrType(REQUIRED).Int();
    Attr("l2_decay").AttrType(REQUIRED).Float();
    Attr("weight_decay").AttrType(REQUIRED).Float();
    Attr("max_gradient").AttrType(REQUIRED).Float();
    AICore().SetTiling(tile<UpdateTiling, tile_update>).AddConfig("ascend910b");
  }
};
OP_ADD(RowfoldEmbeddingUpdate);

}  // namespace ops

// The operators as CANN knows them. From these it generates calls such as aclnnRowfoldSpmm,
// which MindSpore makes: see python/rowfold/mindspore/ascend.py.
#include <cstdio>
#include <vector>

#include "../tiling.h"
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace rowfold::ascend {
namespace {

// The inputs of SpMM and of the update begin with the plan.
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

bool is_half(gert::TilingContext* context, size_t input) {
  return context->GetInputDesc(input)->GetDataType() == ge::DT_FLOAT16;
}

void check_output(gert::TilingContext* context, const std::string& name, int64_t expected) {
  const int64_t size = context->GetOutputShape(0)->GetStorageShape().GetShapeSize();
  require(size == expected, name + " must have " + std::to_string(expected) + " elements", size);
}

template <class Tiling>
struct Launch {
  Tiling tiling;
  int64_t cores;
  int64_t workspace_bytes;
};

template <class Tiling>
Launch<Tiling> as_planned(gert::TilingContext* context, const Chip& chip, const Tiling& tiling,
                          int64_t width) {
  const int64_t cores = matrix(context, kStagesInput, "stages").GetDim(0);
  check_cores(cores, chip);
  context->SetScheduleMode(1);  // All cores start together, as SyncAll needs.
  return {tiling, cores, workspace_bytes(cores, width)};
}

Launch<FoldTiling> tile_spmm(gert::TilingContext* context, const Chip& chip) {
  const int64_t width = matrix(context, kXInput, "x").GetDim(1);
  check_output(context, "out", *context->GetAttrs()->GetAttrPointer<int64_t>(0) * width);
  const bool is_weighted = optional_size(context, kEdgeWeightInput) > 0;
  return as_planned(context, chip, spmm_tiling(chip, width, is_weighted, is_half(context, kXInput)),
                    width);
}

Launch<DotTiling> tile_weight_gradient(gert::TilingContext* context, const Chip& chip) {
  const gert::Shape& edges = matrix(context, 0, "edges");
  require(edges.GetDim(1) == kEdgeColumns, "edges must have 3 columns", edges.GetDim(1));
  const int64_t width = matrix(context, 1, "x").GetDim(1);
  const int64_t other = matrix(context, 2, "grad_out").GetDim(1);
  require(other == width, "grad_out must have x's " + std::to_string(width) + " columns", other);
  check_output(context, "grad_weight", edges.GetDim(0));
  const DotTiling tiling = dot_tiling(chip, edges.GetDim(0), width, is_half(context, 1));
  return {tiling, cores_of(tiling), 0};
}

Launch<UpdateTiling> tile_update(gert::TilingContext* context, const Chip& chip) {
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
  return as_planned(context, chip, tiling, tiling.fold.width);
}

template <class Tiling, Launch<Tiling> (*kTile)(gert::TilingContext*, const Chip&)>
ge::graphStatus tile(gert::TilingContext* context) {
  try {
    const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
    uint64_t ub_bytes = 0;
    platform.GetCoreMemSize(platform_ascendc::CoreMemType::UB, ub_bytes);
    const Chip chip{platform.GetCoreNumAiv(), static_cast<int64_t>(ub_bytes)};
    const Launch<Tiling> launch = kTile(context, chip);
    Tiling* const data = context->GetTilingData<Tiling>();
    size_t* const workspace = context->GetWorkspaceSizes(1);
    if (data == nullptr || workspace == nullptr) {
      throw std::runtime_error("CANN has no room for the tiling or for the workspace's size");
    }
    *data = launch.tiling;
    *workspace = platform.GetLibApiWorkSpaceSize() + launch.workspace_bytes;
    context->SetBlockDim(static_cast<uint32_t>(launch.cores));
    return ge::GRAPH_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rowfold: %s\n", error.what());
    return ge::GRAPH_FAILED;
  }
}

/// A tensor has a dtype for each variant of its operator.
using Dtypes = std::vector<ge::DataType>;

ops::OpParamDef& declare(ops::OpParamDef& tensor, const Dtypes& dtypes,
                         ops::Option option = ops::REQUIRED) {
  return tensor.ParamType(option).DataType(dtypes).Format(
      std::vector(dtypes.size(), ge::FORMAT_ND));
}

/// A build compiles the kernels for one of them.
void add_chips(ops::OpAICoreDef& core) {
  core.AddConfig("ascend910b").AddConfig("ascend950");
}

constexpr const char* kPlan[] = {"stages", "segments", "edges"};

}  // namespace
}  // namespace rowfold::ascend

// The caller allocates the outputs, so no operator infers shapes.
namespace ops {

class RowfoldSpmm : public OpDef {
 public:
  explicit RowfoldSpmm(const char* name) : OpDef(name) {
    using namespace rowfold::ascend;
    const Dtypes rows{ge::DT_FLOAT, ge::DT_FLOAT16};
    for (const char* matrix : kPlan)
      declare(Input(matrix), Dtypes(2, ge::DT_INT32)).AutoContiguous();
    declare(Input("x"), rows).AutoContiguous();
    declare(Input("edge_weight"), Dtypes(2, ge::DT_FLOAT), OPTIONAL).AutoContiguous();
    declare(Output("out"), rows);
    Attr("rows").AttrType(REQUIRED).Int();
    add_chips(AICore().SetTiling(tile<FoldTiling, tile_spmm>));
  }
};
OP_ADD(RowfoldSpmm);

class RowfoldWeightGradient : public OpDef {
 public:
  explicit RowfoldWeightGradient(const char* name) : OpDef(name) {
    using namespace rowfold::ascend;
    const Dtypes rows{ge::DT_FLOAT, ge::DT_FLOAT16};
    declare(Input("edges"), Dtypes(2, ge::DT_INT32)).AutoContiguous();
    declare(Input("x"), rows).AutoContiguous();
    declare(Input("grad_out"), rows).AutoContiguous();
    declare(Output("grad_weight"), Dtypes(2, ge::DT_FLOAT));
    add_chips(AICore().SetTiling(tile<DotTiling, tile_weight_gradient>));
  }
};
OP_ADD(RowfoldWeightGradient);

/// It writes the weights and state in place. `done` holds no value: an operator needs an output.
/// AutoContiguous on one input would apply to all, and the update of a copy would be lost.
class RowfoldEmbeddingUpdate : public OpDef {
 public:
  explicit RowfoldEmbeddingUpdate(const char* name) : OpDef(name) {
    using namespace rowfold::ascend;
    for (const char* matrix : kPlan) declare(Input(matrix), {ge::DT_INT32});
    declare(Input("grad_out"), {ge::DT_FLOAT});
    declare(Input("weights"), {ge::DT_FLOAT});
    declare(Input("first_state"), {ge::DT_FLOAT}, OPTIONAL);
    declare(Input("second_state"), {ge::DT_FLOAT}, OPTIONAL);
    declare(Input("sample_weights"), {ge::DT_FLOAT}, OPTIONAL);
    declare(Output("done"), {ge::DT_FLOAT});
    Attr("optimizer").AttrType(REQUIRED).Int();
    Attr("learning_rate").AttrType(REQUIRED).Float();
    Attr("eps").AttrType(REQUIRED).Float();
    Attr("beta1").AttrType(REQUIRED).Float();
    Attr("beta2").AttrType(REQUIRED).Float();
    Attr("step").AttrType(REQUIRED).Int();
    Attr("l2_decay").AttrType(REQUIRED).Float();
    Attr("weight_decay").AttrType(REQUIRED).Float();
    Attr("max_gradient").AttrType(REQUIRED).Float();
    add_chips(AICore().SetTiling(tile<UpdateTiling, tile_update>));
  }
};
OP_ADD(RowfoldEmbeddingUpdate);

}  // namespace ops

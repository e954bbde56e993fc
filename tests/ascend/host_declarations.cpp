// As kernel_declarations.cpp, for the calls that define and tile an operator.
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"

namespace {

using gert::Shape;
using gert::StorageShape;
using ops::OpAICoreDef;
using ops::OpAttrDef;
using ops::OpDef;
using ops::OpParamDef;
using Attrs = gert::RuntimeAttrs;
using Context = gert::TilingContext;
using Platform = platform_ascendc::PlatformAscendC;

// A call compiles only if some overload of the function has exactly this type.
template <class Function, class Class>
constexpr bool is(Function Class::* /*function*/) {
  return true;
}

static_assert(is<size_t() const>(&Shape::GetDimNum));
static_assert(is<int64_t(size_t) const>(&Shape::GetDim));
static_assert(is<int64_t() const>(&Shape::GetShapeSize));
static_assert(is<const Shape&() const>(&StorageShape::GetStorageShape));
static_assert(is<const float*(size_t) const, Attrs>(&Attrs::GetAttrPointer<float>));

static_assert(is<const StorageShape*(size_t) const>(&Context::GetInputShape));
static_assert(is<const StorageShape*(size_t) const>(&Context::GetOptionalInputShape));
static_assert(is<const StorageShape*(size_t) const>(&Context::GetOutputShape));
static_assert(is<const gert::CompileTimeTensorDesc*(size_t) const>(&Context::GetInputDesc));
static_assert(is<ge::DataType() const>(&gert::CompileTimeTensorDesc::GetDataType));
static_assert(is<const Attrs*() const>(&Context::GetAttrs));
static_assert(is<fe::PlatFormInfos*() const>(&Context::GetPlatformInfo));
static_assert(is<int*(), Context>(&Context::GetTilingData<int>));
static_assert(is<ge::graphStatus(uint32_t)>(&Context::SetBlockDim));
static_assert(is<ge::graphStatus(uint32_t)>(&Context::SetScheduleMode));
static_assert(is<size_t*(size_t)>(&Context::GetWorkspaceSizes));

static_assert(is<uint32_t() const>(&Platform::GetCoreNumAiv));
static_assert(is<uint32_t() const>(&Platform::GetLibApiWorkSpaceSize));
static_assert(
    is<void(const platform_ascendc::CoreMemType&, uint64_t&) const>(&Platform::GetCoreMemSize));

static_assert(is<OpParamDef&(const char*)>(&OpDef::Input));
static_assert(is<OpParamDef&(const char*)>(&OpDef::Output));
static_assert(is<OpAttrDef&(const char*)>(&OpDef::Attr));
static_assert(is<OpAICoreDef&()>(&OpDef::AICore));
static_assert(is<OpParamDef&(ops::Option)>(&OpParamDef::ParamType));
static_assert(is<OpParamDef&(std::vector<ge::DataType>)>(&OpParamDef::DataType));
static_assert(is<OpParamDef&(std::vector<ge::Format>)>(&OpParamDef::Format));
static_assert(is<OpParamDef&()>(&OpParamDef::AutoContiguous));
static_assert(is<OpAttrDef&(ops::Option)>(&OpAttrDef::AttrType));
static_assert(is<OpAttrDef&()>(&OpAttrDef::Int) && is<OpAttrDef&()>(&OpAttrDef::Float));
static_assert(is<OpAICoreDef&(ge::graphStatus (*)(Context*))>(&OpAICoreDef::SetTiling));
static_assert(is<OpAICoreDef&(const char*)>(&OpAICoreDef::AddConfig));

}  // namespace

// The part of CANN's operator registry that rowfold's definitions use. Members in lower case are
// the emulator's own, for tests.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tiling/platform/platform_ascendc.h"

namespace ge {
using graphStatus = uint32_t;
constexpr graphStatus GRAPH_SUCCESS = 0;
constexpr graphStatus GRAPH_FAILED = 0xffffffff;
enum DataType { DT_FLOAT, DT_FLOAT16, DT_INT32 };
enum Format { FORMAT_ND };
}  // namespace ge

namespace gert {

struct Shape {
  size_t GetDimNum() const { return dims.size(); }
  int64_t GetDim(size_t i) const { return dims.at(i); }
  int64_t GetShapeSize() const {
    int64_t size = 1;
    for (const int64_t dim : dims) size *= dim;
    return size;
  }

  std::vector<int64_t> dims;
};

struct StorageShape {
  const Shape& GetStorageShape() const { return shape; }

  Shape shape;
};

struct CompileTimeTensorDesc {
  ge::DataType GetDataType() const { return dtype; }

  ge::DataType dtype;
};

struct RuntimeAttrs {
  template <class T>
  const T* GetAttrPointer(size_t i) const {
    return &std::get<T>(values.at(i));
  }

  std::vector<std::variant<int64_t, float>> values;
};

struct TilingContext {
  /// It counts only the inputs that were given.
  const StorageShape* GetInputShape(size_t i) const {
    for (const auto& input : inputs) {
      if (input && i-- == 0) return &*input;
    }
    return nullptr;
  }
  const StorageShape* GetOptionalInputShape(size_t i) const {
    return inputs.at(i) ? &*inputs[i] : nullptr;
  }
  const CompileTimeTensorDesc* GetInputDesc(size_t i) const { return &descriptions.at(i); }
  const StorageShape* GetOutputShape(size_t /*i*/) const { return &output; }
  const RuntimeAttrs* GetAttrs() const { return &attrs; }
  fe::PlatFormInfos* GetPlatformInfo() const { return nullptr; }
  template <class T>
  T* GetTilingData() {
    if (sizeof(T) > tiling_capacity) return nullptr;
    tiling.resize(sizeof(T));
    return reinterpret_cast<T*>(tiling.data());
  }
  ge::graphStatus SetBlockDim(uint32_t blocks) {
    cores = blocks;
    return ge::GRAPH_SUCCESS;
  }
  ge::graphStatus SetScheduleMode(uint32_t mode) {
    schedule_mode = mode;
    return ge::GRAPH_SUCCESS;
  }
  size_t* GetWorkspaceSizes(size_t count) {
    return count <= workspace_capacity ? &workspace_bytes : nullptr;
  }

  std::vector<std::optional<StorageShape>> inputs;
  std::vector<CompileTimeTensorDesc> descriptions;  ///< Of the inputs that were given.
  StorageShape output;
  RuntimeAttrs attrs;
  size_t tiling_capacity = 1024;
  size_t workspace_capacity = 1;
  std::vector<uint8_t> tiling;
  uint32_t cores = 0;
  uint32_t schedule_mode = 0;
  size_t workspace_bytes = 0;
};

}  // namespace gert

namespace ops {

enum Option { OPTIONAL, REQUIRED };

struct OpParamDef {
  OpParamDef& ParamType(Option option) {
    is_required = option == REQUIRED;
    return *this;
  }
  OpParamDef& DataType(std::vector<ge::DataType> given) {
    dtypes = std::move(given);
    return *this;
  }
  OpParamDef& Format(std::vector<ge::Format> given) {
    formats = std::move(given);
    return *this;
  }
  OpParamDef& AutoContiguous() {
    is_made_contiguous = true;
    return *this;
  }

  std::string name;
  bool is_required = true;
  bool is_made_contiguous = false;
  std::vector<ge::DataType> dtypes;
  std::vector<ge::Format> formats;
};

struct OpAttrDef {
  OpAttrDef& AttrType(Option /*option*/) { return *this; }
  OpAttrDef& Int() {
    is_integer = true;
    return *this;
  }
  OpAttrDef& Float() { return *this; }

  std::string name;
  bool is_integer = false;
};

struct OpAICoreDef {
  using Tiling = ge::graphStatus (*)(gert::TilingContext*);
  OpAICoreDef& SetTiling(Tiling function) {
    tiling = function;
    return *this;
  }
  OpAICoreDef& AddConfig(const char* /*chip*/) { return *this; }

  Tiling tiling = nullptr;
};

struct OpDef {
  explicit OpDef(const char* /*name*/) {}
  OpParamDef& Input(const char* name) { return inputs.emplace_back(OpParamDef{name}); }
  OpParamDef& Output(const char* name) { return outputs.emplace_back(OpParamDef{name}); }
  OpAttrDef& Attr(const char* name) { return attrs.emplace_back(OpAttrDef{name}); }
  OpAICoreDef& AICore() { return ai_core; }

  std::vector<OpParamDef> inputs;
  std::vector<OpParamDef> outputs;
  std::vector<OpAttrDef> attrs;
  OpAICoreDef ai_core;
};

inline std::map<std::string, OpDef>& registry() {
  static std::map<std::string, OpDef> instance;
  return instance;
}

}  // namespace ops

#define OP_ADD(Name) const bool has_##Name = ops::registry().emplace(#Name, Name(#Name)).second

// The operators' host code, where no kernel has to run.
#include <gtest/gtest.h>

#include "register/op_def_registry.h"

namespace {

ge::graphStatus tile_spmm(size_t tiling_capacity, size_t workspace_capacity) {
  npu::hardware() = {};
  const gert::StorageShape matrix{{{1, 4}}};
  gert::TilingContext context;
  context.inputs = {matrix, matrix, matrix, matrix, std::nullopt};
  context.descriptions.assign(4, {ge::DT_FLOAT});
  context.output = matrix;
  context.attrs.values = {int64_t{1}};
  context.tiling_capacity = tiling_capacity;
  context.workspace_capacity = workspace_capacity;
  return ops::registry().at("RowfoldSpmm").ai_core.tiling(&context);
}

TEST(Definitions, TilingFailsWhereCannGivesNoRoom) {
  EXPECT_EQ(tile_spmm(1024, 1), ge::GRAPH_SUCCESS);
  EXPECT_EQ(tile_spmm(8, 1), ge::GRAPH_FAILED);
  EXPECT_EQ(tile_spmm(1024, 0), ge::GRAPH_FAILED);
}

TEST(Definitions, InputsAreMadeContiguousUnlessOneIsWritten) {
  for (const auto& [name, definition] : ops::registry()) {
    for (const ops::OpParamDef& input : definition.inputs) {
      EXPECT_EQ(input.is_made_contiguous, name != "RowfoldEmbeddingUpdate") << input.name;
    }
  }
}

}  // namespace

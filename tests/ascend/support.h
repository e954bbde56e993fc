// Runs a kernel on the emulator, either directly or as CANN would run its operator.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>

#include "ascend/launch.h"
#include "ascend/plan.h"
#include "npu.h"
#include "operator.h"
#include "support/array.h"

namespace rowfold::test {

enum class Route : uint8_t { kLaunch, kOperator };

/// Few cores and a tiny unified buffer, so that small inputs fill many tiles.
inline constexpr npu::Hardware kTinyChip{5, 6000};

class OnEmulator : public testing::Test {
 protected:
  void SetUp() override { npu::hardware() = kTinyChip; }
};

ascend::Chip chip();

/// `count` elements from `first` on, or all. An array that is left out gives no bytes.
npu::Memory upload(const Array& array, int64_t first = 0, int64_t count = -1);
void download(const npu::Memory& memory, const Array& array, int64_t first = 0);

struct UploadedPlan {
  explicit UploadedPlan(const ascend::Plan& plan)
      : cores(plan.cores), stages(plan.stages), segments(plan.segments), edges(plan.edges) {}
  ascend::DevicePlan view() const { return {cores, stages.data(), segments.data(), edges.data()}; }

  int64_t cores;
  npu::Memory stages;
  npu::Memory segments;
  npu::Memory edges;
};

Operand operand(const npu::Memory& memory, const Array& array);

/// For an operator whose inputs begin with a plan.
bool run_operator(const std::string& name, const UploadedPlan& plan,
                  std::map<std::string, Operand> tensors,
                  const std::map<std::string, double>& attributes);

/// The largest of `loads` over their mean.
double imbalance(const std::vector<int64_t>& loads);

}  // namespace rowfold::test

#include "support.h"

#include <algorithm>
#include <numeric>

namespace rowfold::test {
namespace {

uint8_t* address_of(const Array& array, int64_t element) {
  return static_cast<uint8_t*>(array.view().data) +
         element * (array.dtype() == DType::kFloat16 ? 2 : 4);
}

}  // namespace

ascend::Chip chip() {
  return {npu::hardware().cores, npu::hardware().ub_bytes};
}

npu::Memory upload(const Array& array, int64_t first, int64_t count) {
  if (!array) return npu::Memory(0);
  const int64_t end = first + (count < 0 ? array.size() : count);
  return npu::Memory(std::vector(address_of(array, first), address_of(array, end)));
}

void download(const npu::Memory& memory, const Array& array, int64_t first) {
  if (array) std::copy_n(memory.data(), memory.size(), address_of(array, first));
}

Operand operand(const npu::Memory& memory, const Array& array) {
  return {memory.data(), array.shape(),
          array.dtype() == DType::kFloat16 ? ge::DT_FLOAT16 : ge::DT_FLOAT};
}

bool run_operator(const std::string& name, const UploadedPlan& plan,
                  std::map<std::string, Operand> tensors,
                  const std::map<std::string, double>& attributes) {
  tensors["stages"] = {plan.stages.data(), {plan.cores, ascend::kStageColumns}, ge::DT_INT32};
  tensors["segments"] = {plan.segments.data(), {}, ge::DT_INT32};
  tensors["edges"] = {plan.edges.data(), {}, ge::DT_INT32};
  return run_operator(name, tensors, attributes);
}

double imbalance(const std::vector<int64_t>& loads) {
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  return static_cast<double>(std::ranges::max(loads) * std::ssize(loads)) / total;
}

}  // namespace rowfold::test

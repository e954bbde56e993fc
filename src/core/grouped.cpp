// Many small dense products, each on one thread. A large one is shared among them all.
#include <string>
#include <vector>

#include "core/dense.h"
#include "core/kernels.h"
#include "core/runtime/parallel.h"

namespace rowfold {
namespace {

void check(const GroupedArgs& args, GroupedResult result) {
  const auto& [x, weights, y, sizes] = args;
  const Check all("weights", weights, Device{}, "the kernel's");
  all.dtype(DType::kFloat32).ndim(4, 4, "[G, B, K, M]").contiguous();
  const Check counts("sizes", sizes, Device{}, "the kernel's");
  counts.dtype(DType::kInt64).shape({weights.shape[0]}).contiguous();
  const Check left = float_matrix("x", x);
  int64_t rows = 0;
  for (int64_t group = 0; group < sizes.size(); ++group) {
    const int64_t size = static_cast<const int64_t*>(sizes.data)[group];
    if (size < 0 || size > x.shape[0]) counts.fail("be counts of x's rows", std::to_string(size));
    rows += size;
  }
  left.shape({rows, weights.shape[1] * weights.shape[2]});
  const Check right = float_matrix("y", y);
  right.shape({rows, weights.shape[1] * weights.shape[3]});
  if (result == GroupedResult::kX) left.apart_from({&weights, &y, &sizes});
  if (result == GroupedResult::kWeights) all.apart_from({&x, &y, &sizes});
  if (result == GroupedResult::kY) right.apart_from({&x, &weights, &sizes});
}

DenseProblem problem_of(const GroupedArgs& args, GroupedResult result, int64_t matrix,
                        int64_t first, int64_t rows) {
  const int64_t block = matrix % args.weights.shape[1];
  const int64_t depth = args.weights.shape[2];
  const int64_t columns = args.weights.shape[3];
  const auto part = [&](const ArrayView& array, int64_t width) {
    const int64_t stride = array.strides[0];
    return Rows{static_cast<float*>(array.data) + first * stride + block * width, stride};
  };
  const Rows x = part(args.x, depth);
  const Rows y = part(args.y, columns);
  const Rows weights{static_cast<float*>(args.weights.data) + matrix * depth * columns, columns};
  switch (result) {
    case GroupedResult::kX:
      return {rows, columns, depth, false, y, weights, {}, x, false, true};
    case GroupedResult::kWeights:
      return {depth, rows, columns, true, x, y, {}, weights};
    case GroupedResult::kY:
      break;
  }
  return {rows, depth, columns, false, x, weights, {}, y};
}

}  // namespace

void multiply_groups(const GroupedArgs& args, GroupedResult result, const Context& context) {
  check(args, result);
  const auto multiply = kernels({}, context).multiply;
  const int64_t blocks = args.weights.shape[1];
  const int64_t rows = args.x.shape[0];
  std::vector<DenseProblem> small;
  for (int64_t group = 0, first = 0; group < args.sizes.size(); ++group) {
    const int64_t size = static_cast<const int64_t*>(args.sizes.data)[group];
    for (int64_t block = 0; block < blocks && (size > 0 || result == GroupedResult::kWeights);
         ++block) {
      const DenseProblem problem = problem_of(args, result, group * blocks + block, first, size);
      const bool is_large = size * 4 * context.threads > rows * blocks;
      is_large ? multiply(problem, context) : small.push_back(problem);
    }
    first += size;
  }
  const int64_t bytes = (args.x.size() + args.y.size() + args.weights.size()) * 4;
  const Context serial{1, context.allocator};
  parallel_tasks(std::ssize(small), threads_for(bytes, context.threads),
                 [&](int64_t i, int) { multiply(small[i], serial); });
}

}  // namespace rowfold

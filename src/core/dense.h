// A layer's linear maps: products of a tall float32 matrix, with a row for each node, on the CPU.
#pragma once

#include "core/check.h"
#include "rowfold/array.h"
#include "rowfold/runtime.h"

namespace rowfold {

/// Requires what every operand must be: float32 on the CPU, in two dimensions, with dense rows.
Check float_matrix(std::string_view name, const ArrayView& array);

/// Whether stores to `array` had better bypass the caches.
bool outgrows_caches(const ArrayView& array);

struct MultiplyOptions {
  bool small_is_transposed = false;  ///< It is [M, K].
  bool rectifies = false;            ///< A ReLU follows.
  /// Takes time for the numbers of the first matrix that are not 0, and so gives 0 x inf as 0.
  bool skips_zeros = false;
};

/// out [N, M] = start + tall [N, K] @ small [K, M]. The optional `start` is [N, M], and may be
/// `out` itself or one row with a stride of 0.
void multiply(const ArrayView& tall, const ArrayView& small, const ArrayView& start,
              const ArrayView& out, const Context& context = {}, MultiplyOptions options = {});

/// out [K, M] = the transpose of left [N, K] @ right [N, M].
void multiply_transposed(const ArrayView& left, const ArrayView& right, const ArrayView& out,
                         const Context& context = {}, bool skips_zeros = false);

/// The same products for runs of rows, each with matrices of its own: the blocks of a diagonal.
/// x is [N, B * K], y is [N, B * M], `weights` is [G, B, K, M], and int64 `sizes` [G] has the
/// number of rows in each run.
struct GroupedArgs {
  ArrayView x;
  ArrayView weights;
  ArrayView y;
  ArrayView sizes;
};

/// Which is written: y @ the weights' transposes, the transpose of x @ y, or x @ weights.
enum class GroupedResult : uint8_t { kX, kWeights, kY };

void multiply_groups(const GroupedArgs& args, GroupedResult result, const Context& context = {});

}  // namespace rowfold

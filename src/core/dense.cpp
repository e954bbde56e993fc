#include "core/dense.h"

#include "core/check.h"
#include "core/kernels.h"
#include "core/runtime/system.h"

namespace rowfold {

Check float_matrix(std::string_view name, const ArrayView& array) {
  const Check check(name, array, Device{}, "the kernel's");
  check.dtype(DType::kFloat32).ndim(2, 2, "[rows, columns]").dense_rows();
  return check;
}

bool outgrows_caches(const ArrayView& array) {
  return array.size() * size_of(array.dtype) > system::caches().shared_bytes;
}

void multiply(const ArrayView& tall, const ArrayView& small, const ArrayView& start,
              const ArrayView& out, const Context& context, MultiplyOptions options) {
  float_matrix("tall", tall);
  const Check right = float_matrix("small", small);
  const Shape shape{tall.shape[0], small.shape[options.small_is_transposed ? 0 : 1]};
  right.shape(options.small_is_transposed ? Shape{shape[1], tall.shape[1]}
                                          : Shape{tall.shape[1], shape[1]});
  const Check result = float_matrix("out", out);
  result.shape(shape).apart_from({&tall, &small});
  const bool in_place = start && start.data == out.data && start.strides[0] == out.strides[0];
  if (start) float_matrix("start", start).shape(shape);
  if (start && !in_place) result.apart_from({&start});
  kernels({}, context)
      .multiply({.rows = shape[0],
                 .depth = tall.shape[1],
                 .columns = shape[1],
                 .left = rows_of(tall),
                 .right = rows_of(small),
                 .start = rows_of(start),
                 .out = rows_of(out),
                 .stream = outgrows_caches(out) && !in_place,
                 .right_is_transposed = options.small_is_transposed,
                 .rectifies = options.rectifies,
                 .skips_zeros = options.skips_zeros},
                context);
}

void multiply_transposed(const ArrayView& left, const ArrayView& right, const ArrayView& out,
                         const Context& context, bool skips_zeros) {
  float_matrix("left", left);
  float_matrix("right", right).rows(left.shape[0], "row of left");
  float_matrix("out", out).shape({left.shape[1], right.shape[1]}).apart_from({&left, &right});
  kernels({}, context)
      .multiply({.rows = left.shape[1],
                 .depth = left.shape[0],
                 .columns = right.shape[1],
                 .transposed = true,
                 .left = rows_of(left),
                 .right = rows_of(right),
                 .out = rows_of(out),
                 .skips_zeros = skips_zeros},
                context);
}

}  // namespace rowfold

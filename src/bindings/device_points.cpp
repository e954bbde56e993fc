// Searches among points on a GPU. Python has checked the values, and sizes each result.
#include "bindings/arrays.h"
#include "bindings/context.h"
#include "core/check.h"
#include "core/cuda_backend.h"

namespace rowfold::bindings {
namespace {

void* checked(const char* name, const ArrayView& array, DType dtype, const Context& context) {
  if (array) Check(name, array, context.allocator->device()).dtype(dtype).contiguous();
  return array.data;
}

int64_t* integers(const char* name, const Output& array, const Context& context) {
  return static_cast<int64_t*>(checked(name, view(name, array), DType::kInt64, context));
}

PointColumns columns(const Input& points, const Output& starts, const Context& context) {
  const ArrayView x = view("x", points);
  if (x.shape[1] > kMaxNodes) throw std::invalid_argument("x must have under 2^31 rows");
  return {.coordinates = checked("x", x, accumulator_of(x.dtype), context),
          .is_double = x.dtype == DType::kFloat64,
          .dims = x.shape[0],
          .count = x.shape[1],
          .starts = integers("starts", starts, context),
          .clouds = static_cast<int64_t>(starts.size()) - 1};
}

}  // namespace

void bind_device_points(nb::module_& module) {
  const auto required = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  module.def(
      "search_on_device",
      [](const Input& x, const Output& x_starts, const Input& y, const Output& y_starts,
         int64_t most, double radius, bool skips_self, const Output& places, const Output& found,
         const Output& distances, const Context& context) {
        cuda_backend().search(
            {columns(x, x_starts, context), columns(y, y_starts, context), most, radius, skips_self,
             integers("places", places, context), integers("found", found, context),
             view("distances", distances).data},
            context);
      },
      required, required, required, required, nb::arg(), nb::arg(), nb::arg(), required, optional,
      optional, required);
  module.def("farthest_on_device", [](const Input& x, const Output& starts, const Output& places,
                                      const Output& chosen, const Context& context) {
    cuda_backend().farthest(columns(x, starts, context), integers("places", places, context),
                            integers("chosen", chosen, context), context);
  });
}

}  // namespace rowfold::bindings

#include "sampling/parts.h"

namespace rowfold::sampling {

int64_t number_distinct(const ArrayView& ids, const ArrayView& distinct, const ArrayView& places,
                        const Context& context) {
  constexpr int64_t kBlock = 1024;
  const Integers keys("ids", ids);
  const auto output = [&](const char* name, const ArrayView& array) {
    Check(name, array, Device{}).dtype(DType::kInt64).shape({keys.size()}).contiguous();
    return static_cast<int64_t*>(array.data);
  };
  int64_t* const listed = output("distinct", distinct);
  int64_t* const numbers = output("places", places);
  Numbering numbering;
  for (int64_t first = 0; first < keys.size(); first += kBlock) {
    const int64_t last = std::min(first + kBlock, keys.size());
    numbering.reserve(last - first, *context.allocator);
    for (int64_t i = first; i < last; ++i) {
      numbers[i] = numbering.number(keys[i], numbering.size());
      listed[numbers[i]] = keys[i];
    }
  }
  return numbering.size();
}

}  // namespace rowfold::sampling

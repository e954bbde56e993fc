#include "rowfold/spgemm.h"

#include <nanobind/stl/tuple.h>

#include <string>

#include "bindings/arrays.h"
#include "bindings/context.h"
#include "bindings/signals.h"

namespace rowfold::bindings {
namespace {

// indptr, indices, data, and the number of columns.
using Parts = std::tuple<Input, Input, Input, int64_t>;

CsrView csr_view(const std::string& name, const Parts& parts) {
  const auto& [indptr, indices, data, columns] = parts;
  return {view(name + ".indptr", indptr), view(name + ".indices", indices),
          view(name + ".data", data), columns};
}

template <class T>
auto bytes_of(Buffer<T>& buffer) {
  return released<uint8_t>(buffer, buffer.bytes());
}

}  // namespace

void bind_spgemm(nb::module_& module) {
  module.def("spgemm",
             [](const Parts& a, const Parts& b, int64_t max_entries, const Context& context) {
               CsrMatrix product = [&] {
                 const HeedingSignals unlocked;
                 return spgemm(csr_view("a", a), csr_view("b", b), max_entries, context);
               }();
               return std::tuple(bytes_of(product.indptr), bytes_of(product.indices),
                                 bytes_of(product.values), product.has_zeros);
             });
}

}  // namespace rowfold::bindings

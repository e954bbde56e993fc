// Arrays cross the binding as DLPack capsules or buffers, so no framework is linked.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string_view>

#include "rowfold/array.h"

namespace rowfold::bindings {

namespace nb = nanobind;

/// None becomes the invalid array, which is how an optional argument is left out.
using Input = nb::ndarray<nb::ro>;
using Output = nb::ndarray<>;

/// `name` is for the error, if rowfold has no such dtype or device.
ArrayView view(std::string_view name, const Input& array);
inline ArrayView view(std::string_view name, const Output& array) {
  return view(name, Input(array));
}

void bind_arrays(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_keys(nb::module_& module);
void bind_message(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_reorder(nb::module_& module);
void bind_spgemm(nb::module_& module);

}  // namespace rowfold::bindings

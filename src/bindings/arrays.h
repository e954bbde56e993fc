// Arrays cross the binding as DLPack capsules or buffers, so no framework is linked.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <string_view>

#include "rowfold/array.h"
#include "rowfold/memory.h"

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

/// The start of a buffer, as a NumPy array of `size` elements that owns it.
template <class Element, class T>
nb::ndarray<nb::numpy, Element> released(Buffer<T>& buffer, size_t size) {
  auto held = std::make_unique<Buffer<T>>(size > 0 ? std::move(buffer) : Buffer<T>(host_pool(), 1));
  const nb::capsule owner(held.get(),
                          [](void* data) noexcept { delete static_cast<Buffer<T>*>(data); });
  return {held.release()->data(), {size}, owner};
}

void bind_arrays(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_device_points(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_keys(nb::module_& module);
void bind_message(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_reorder(nb::module_& module);
void bind_sampling(nb::module_& module);
void bind_spgemm(nb::module_& module);

}  // namespace rowfold::bindings

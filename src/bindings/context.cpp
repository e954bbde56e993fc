#include "bindings/context.h"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "bindings/arrays.h"
#include "core/cuda_backend.h"

namespace rowfold::bindings {

namespace nb = nanobind;

namespace {

template <class T>
T* pointer_at(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

void* DeviceMemory::allocate(size_t bytes) {
  const nb::gil_scoped_acquire locked;
  return pointer_at<void>(nb::cast<uintptr_t>(allocate_(bytes)));
}

void DeviceMemory::deallocate(void* data, size_t /*bytes*/) noexcept {
  if (Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire locked;
  const nb::error_scope pending;  // A graph may die while an exception is on its way.
  try {
    release_(reinterpret_cast<uintptr_t>(data));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(release_);
  }
}

bool read_context(nb::handle source, Context& context) noexcept {
  if (nb::try_cast(source, context.threads)) return true;
  std::tuple<DeviceMemory*, uintptr_t, bool, uintptr_t> parts;
  if (!nb::try_cast(source, parts) || std::get<0>(parts) == nullptr) return false;
  context.allocator = std::get<0>(parts);
  context.stream = pointer_at<void>(std::get<1>(parts));
  context.deterministic = std::get<2>(parts);
  context.stale_flag = pointer_at<int>(std::get<3>(parts));
  return true;
}

void bind_cuda(nb::module_& module) {
  const nb::class_<DeviceMemory> memory(module, "DeviceMemory");
  // Never destroyed, since any plan may still hold its blocks.
  module.def(
      "device_memory",
      [](int index, nb::object allocate, nb::object release) {
        return new DeviceMemory(index, std::move(allocate), std::move(release));
      },
      nb::rv_policy::reference);

  nb::enum_<CudaPath>(module, "CudaPath")
      .value("rows", CudaPath::kRows)
      .value("cusparse", CudaPath::kCusparse)
      .value("tiles", CudaPath::kTiles)
      .value("sorted", CudaPath::kSorted)
      .value("sort_free", CudaPath::kSortFree)
      .value("compiled", CudaPath::kCompiled)
      .value("auto", CudaPath::kAuto);
  module.def("register_cuda_backend", [](uintptr_t address) {
    const CudaBackend& backend = *pointer_at<const CudaBackend>(address);
    register_cuda_backend(backend);
    return std::tuple(backend.toolkit_version, std::string_view(backend.architectures));
  });
  module.attr("FINGERPRINT_COLUMNS") = kFingerprintColumns;
  module.def("fingerprint",
             [](const Input& indices, uintptr_t words, bool compares, const Context& context) {
               cuda_backend().fingerprint(view("indices", indices), pointer_at<uint64_t>(words),
                                          compares, context);
             });
  module.def("spoil_if_stale", [](const Output& result, const Context& context) {
    cuda_backend().spoil(view("result", result), context);
  });
  module.def("prefer_cuda_path",
             [](CudaPath path) { return cuda_backend().paths->preferred.exchange(path); });
  module.def("cuda_path_runs", [](CudaPath path) {
    return cuda_backend().paths->runs.at(static_cast<size_t>(path)).load();
  });
}

}  // namespace rowfold::bindings

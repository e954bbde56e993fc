// A Context crosses the binding as a thread count, or on a GPU as a tuple of its
// memory, stream, determinism and the address of its flag.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "rowfold/runtime.h"

namespace rowfold::bindings {

/// Device memory from the framework's own allocator, through two Python functions.
class DeviceMemory final : public Allocator {
 public:
  DeviceMemory(int index, nanobind::object allocate, nanobind::object release)
      : index_(index), allocate_(std::move(allocate)), release_(std::move(release)) {}

  void* allocate(size_t bytes) override;
  void deallocate(void* data, size_t bytes) noexcept override;
  Device device() const override { return {Device::Kind::kCuda, index_}; }

 private:
  int index_;
  nanobind::object allocate_;
  nanobind::object release_;
};

bool read_context(nanobind::handle source, Context& context) noexcept;
void bind_cuda(nanobind::module_& module);

}  // namespace rowfold::bindings

template <>
struct nanobind::detail::type_caster<rowfold::Context> {
  NB_TYPE_CASTER(rowfold::Context, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return rowfold::bindings::read_context(source, value);
  }
};

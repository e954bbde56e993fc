// Spares a call the framework's allocator, where each request is a trip through Python.
#pragma once

#include <functional>
#include <utility>

#include "cuda/runtime.cuh"

namespace rowfold::cuda {

/// Hands out parts of one block, and asks the context's allocator only for what does not fit.
class Workspace final : public Allocator {
 public:
  Workspace(const Context& outer, int64_t bytes)
      : context(outer), outer_(*outer.allocator), block_(outer_, bytes) {
    context.allocator = this;
  }

  void* allocate(size_t bytes) override {
    if (used_ + bytes > block_.bytes()) return outer_.allocate(bytes);
    return block_.data() + std::exchange(used_, used_ + round_up(bytes, kAlignment));
  }

  void deallocate(void* data, size_t bytes) noexcept override {
    const auto* const address = static_cast<const std::byte*>(data);
    if (std::less{}(address, block_.data()) ||
        !std::less{}(address, block_.data() + block_.size())) {
      outer_.deallocate(data, bytes);
    }
  }

  Device device() const override { return outer_.device(); }

  Context context;  ///< The outer one, with this allocator.

 private:
  Allocator& outer_;
  Buffer<std::byte> block_;
  size_t used_ = 0;
};

}  // namespace rowfold::cuda

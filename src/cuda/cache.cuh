// What kernels derive from a plan on first need, and keep for as long as the plan lives.
#pragma once

#include <atomic>
#include <memory>

#include "core/planner.h"
#include "core/runtime/lazy.h"
#include "cuda/device/sweep_rows.cuh"
#include "cuda/runtime.cuh"

namespace rowfold::cuda {

struct Tiling;
class SparseProducts;

class Cache final : public PlanCache {
 public:
  explicit Cache(Allocator& allocator) : allocator_(allocator) {}

  static Cache& of(const PlanView& plan) { return static_cast<Cache&>(*plan.cache); }

  size_t bytes() const override { return bytes_; }

  /// Memory to keep, which comes from the plan's allocator and not from the call's.
  template <class T>
  Buffer<T> keep(int64_t size) {
    Buffer<T> buffer(allocator_, size);
    bytes_ += buffer.bytes();
    return buffer;
  }

  /// `lazy`'s value. One that is built now is waited for, so that any stream may use it.
  template <class T, class F>
  static const T& get(Lazy<T>& lazy, const Context& context, const F& build) {
    return lazy.get([&] {
      refuse_capture(context);
      T value = build();
      synchronize(context);
      return value;
    });
  }

  Buffer<LightRow> light_rows;   ///< In the order in which sweeps take them, if not the plan's.
  Lazy<Buffer<uint32_t>> ranks;  ///< Of each edge, in its row of the transpose.
  Lazy<double> tile_reuse;
  Lazy<std::shared_ptr<Tiling>> tiling;
  Lazy<std::shared_ptr<SparseProducts>> products;  ///< Null if cuSPARSE cannot take the matrix.

 private:
  Allocator& allocator_;
  std::atomic<size_t> bytes_{0};
};

}  // namespace rowfold::cuda

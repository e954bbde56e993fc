#pragma once

#include <vector>

#include "core/neighbors.h"

namespace rowfold {

/// Owns what `Tiles` points to. The clouds have to outlive it.
class Tiling {
 public:
  Tiling(const Clouds& clouds, bool has_trees, const Context& context);

  const Tiles& tiles() const { return tiles_; }

 private:
  template <class A>
  class Builder;

  std::vector<int64_t> first_tile_;
  Buffer<std::byte> values_;
  Buffer<std::byte> boxes_;
  Buffer<int32_t> ids_;
  Buffer<int32_t> least_ids_;
  Tiles tiles_;
};

}  // namespace rowfold

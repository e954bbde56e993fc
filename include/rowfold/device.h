#pragma once

#include <cstdint>

namespace rowfold {

struct Device {
  enum class Kind : uint8_t { kCpu, kCuda };
  Kind kind = Kind::kCpu;
  int index = 0;
  bool operator==(const Device&) const = default;
};

}  // namespace rowfold

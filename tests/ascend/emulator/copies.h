// DataCopyPad, for elements of any size.
#pragma once

#include "core.h"

namespace npu {

struct CopyShape {
  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  uint32_t srcStride = 0;
  uint32_t dstStride = 0;
};

/// In elements. Without a `value`, the padding is arbitrary.
struct Padding {
  int64_t left;
  int64_t right;
  const void* value;
};

void load(Place to, Address from, const CopyShape& shape, int64_t element_bytes,
          const Padding& padding);
void store(Address to, Place from, const CopyShape& shape, int64_t element_bytes);

}  // namespace npu

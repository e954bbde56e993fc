#include "copies.h"

#include <cstring>

namespace npu {
namespace {

/// Returns whether there is anything to copy.
bool start_copy(Pipe pipe, Place place, const CopyShape& shape, int64_t element_bytes) {
  require(shape.blockCount <= 4095, "blockCount exceeds 4095");
  require(shape.blockLen < 1 << 21 && shape.blockLen % element_bytes == 0,
          "blockLen is not a whole number of elements below 2 MiB");
  require(core().is_in_a_queue(place), "DataCopyPad takes VECIN and VECOUT, but not VECCALC");
  core().pipes.issue(pipe);
  return shape.blockCount > 0 && shape.blockLen > 0;
}

}  // namespace

void load(Place to, Address from, const CopyShape& shape, int64_t element_bytes,
          const Padding& padding) {
  const int64_t left = padding.left * element_bytes, right = padding.right * element_bytes;
  require(left <= kBlockBytes && right <= kBlockBytes, "padding exceeds 32 bytes");
  if (!start_copy(kLoad, to, shape, element_bytes)) return;
  ++counts().loads;
  const int64_t bytes = whole_blocks(left + shape.blockLen + right);
  // With no padding asked for, the rest of a block is not the padding's value.
  const bool fills = padding.value != nullptr && left + right > 0;
  for (int block = 0; block < shape.blockCount; ++block) {
    uint8_t* row = core().write(kLoad, to, bytes);
    std::memset(row, 0xff, bytes);
    for (int64_t at = 0; fills && at < bytes; at += element_bytes) {
      std::memcpy(row + at, padding.value, element_bytes);
    }
    std::memcpy(row + left, read_global(kLoad, from, shape.blockLen), shape.blockLen);
    to.offset += bytes + shape.dstStride * kBlockBytes;
    from.offset += int64_t{shape.blockLen} + shape.srcStride;
  }
}

void store(Address to, Place from, const CopyShape& shape, int64_t element_bytes) {
  if (!start_copy(kStore, from, shape, element_bytes)) return;
  ++counts().stores;
  for (int block = 0; block < shape.blockCount; ++block) {
    const uint8_t* row = core().read(kStore, from, shape.blockLen);
    std::memcpy(write_global(to, shape.blockLen), row, shape.blockLen);
    to.offset += int64_t{shape.blockLen} + shape.dstStride;
    from.offset += whole_blocks(shape.blockLen) + shape.srcStride * kBlockBytes;
  }
}

}  // namespace npu

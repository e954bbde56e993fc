// What CANN tells a tiling function about the chip.
#pragma once

#include "kernel_operator.h"

namespace fe {
struct PlatFormInfos;
}

namespace platform_ascendc {

enum class CoreMemType { UB };

struct PlatformAscendC {
  explicit PlatformAscendC(fe::PlatFormInfos* /*info*/) {}
  uint32_t GetCoreNumAiv() const { return npu::hardware().cores; }
  uint32_t GetLibApiWorkSpaceSize() const { return npu::kSystemWorkspaceBytes; }
  void GetCoreMemSize(const CoreMemType& /*type*/, uint64_t& size) const {
    size = npu::hardware().ub_bytes;
  }
};

}  // namespace platform_ascendc

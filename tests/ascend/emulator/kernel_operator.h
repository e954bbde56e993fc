// The part of Ascend C that rowfold's kernels use, under Huawei's names and signatures.
#pragma once

#include <cstring>
#include <type_traits>

#include "copies.h"
#include "core.h"

#define __global__
#define __aicore__
#define __gm__
#define __vector__
#define __mix__(cube, vector)
#define __schedmode__(mode)
#define GM_ADDR uint8_t*  // NOLINT(bugprone-macro-parentheses)
#define KERNEL_TASK_TYPE_DEFAULT(type) static_cast<void>(type)
#define REGISTER_TILING_DEFAULT(Type) static_assert(std::is_trivially_copyable_v<Type>)
#define GET_TILING_DATA_WITH_STRUCT(Type, name, address) \
  const Type name = *reinterpret_cast<const Type*>(address)
#define ROWFOLD_ASCEND_LAUNCH(kernel, cores, stream) \
  (static_cast<void>(stream), [&](auto... args) { npu::launch(cores, [&] { kernel(args...); }); })

enum KernelMetaType { KERNEL_TYPE_AIV_ONLY, KERNEL_TYPE_MIX_AIV_1_0 };
enum pipe_t { PIPE_V, PIPE_ALL };

/// Kernels only copy it and Cast it.
struct half {
  uint16_t bits;
};

namespace npu {
/// What CANN keeps for itself at the start of an operator's workspace.
constexpr uint32_t kSystemWorkspaceBytes = 1024;
}  // namespace npu

namespace AscendC {

inline int64_t GetBlockIdx() {
  return npu::core().index;
}
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) {
  return workspace + npu::kSystemWorkspaceBytes;
}

template <class T>
struct GlobalTensor {
  void SetGlobalBuffer(T* buffer) { address = npu::locate(buffer); }
  GlobalTensor operator[](uint64_t offset) const {
    return {{address.allocation, address.offset + static_cast<int64_t>(offset * sizeof(T))}};
  }
  T GetValue(uint64_t offset) const {
    T value;
    std::memcpy(&value, npu::read_global(npu::kScalar, (*this)[offset].address, sizeof(T)),
                sizeof(T));
    return value;
  }

  npu::Address address;
};

template <class T>
struct LocalTensor {
  LocalTensor operator[](uint32_t offset) const {
    return {{place.buffer, place.offset + static_cast<int64_t>(offset * sizeof(T))}};
  }
  T GetValue(uint32_t offset) const {
    T value;
    std::memcpy(&value, npu::core().read(npu::kScalar, (*this)[offset].place, sizeof(T), sizeof(T)),
                sizeof(T));
    return value;
  }

  npu::Place place;
};

enum class TPosition { VECIN, VECOUT, VECCALC };
enum class HardEvent { V_S, S_V };

template <TPosition kPosition, int32_t kDepth>
struct TQue {
  template <class T>
  LocalTensor<T> AllocTensor() {
    return {npu::core().allocate(number)};
  }
  template <class T>
  bool EnQue(const LocalTensor<T>& tensor) {
    npu::core().enqueue(number, tensor.place);
    return true;
  }
  template <class T>
  LocalTensor<T> DeQue() {
    return {npu::core().dequeue(number)};
  }
  template <class T>
  void FreeTensor(LocalTensor<T>& tensor) {
    npu::core().release(number, tensor.place);
  }

  int number = -1;
};

template <TPosition kPosition>
struct TBuf {
  template <class T>
  LocalTensor<T> Get() {
    return {{number}};
  }

  int number = -1;
};

struct TPipe {
  template <TPosition kPosition, int32_t kDepth>
  bool InitBuffer(TQue<kPosition, kDepth>& queue, uint8_t buffers, uint32_t bytes) {
    constexpr bool kIn = kPosition == TPosition::VECIN;
    queue.number = npu::core().add_queue(kIn ? npu::kLoad : npu::kVector,
                                         kIn ? npu::kVector : npu::kStore, kDepth, buffers, bytes);
    return true;
  }
  template <TPosition kPosition>
  bool InitBuffer(TBuf<kPosition>& buffer, uint32_t bytes) {
    buffer.number = npu::core().add_scratch(bytes);
    return true;
  }
  int8_t FetchEventID(HardEvent /*event*/) { return 0; }
};

template <HardEvent kEvent>
void SetFlag(int32_t id) {
  constexpr bool kToScalar = kEvent == HardEvent::V_S;
  npu::core().set_flag(kToScalar ? npu::kVector : npu::kScalar,
                       kToScalar ? npu::kScalar : npu::kVector, id);
}

template <HardEvent kEvent>
void WaitFlag(int32_t id) {
  constexpr bool kToScalar = kEvent == HardEvent::V_S;
  npu::core().wait_flag(kToScalar ? npu::kVector : npu::kScalar,
                        kToScalar ? npu::kScalar : npu::kVector, id);
}

template <pipe_t kPipe>
void PipeBarrier() {
  npu::Pipes& pipes = npu::core().pipes;
  if (kPipe == PIPE_ALL) pipes.drain();
  pipes.wait(npu::kVector, pipes.signal(npu::kVector));
}

template <bool kVectorCoresOnly = true>
void SyncAll() {
  static_assert(kVectorCoresOnly, "it would wait for cube cores, which were never started");
  npu::sync_all();
}

/// A stride is the gap between blocks: in bytes in global memory, and in 32-byte units in the UB.
struct DataCopyExtParams : npu::CopyShape {
  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t bytes, uint32_t from, uint32_t to, uint32_t /*rsv*/)
      : CopyShape{count, bytes, from, to} {}
};

template <class T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool pads, uint8_t left, uint8_t right, T value)
      : isPad(pads), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue{};
};

template <class T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& shape, const DataCopyPadExtParams<T>& padding) {
  npu::load(
      dst.place, src.address, shape, sizeof(T),
      {padding.leftPadding, padding.rightPadding, padding.isPad ? &padding.paddingValue : nullptr});
}

template <class T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& shape) {
  npu::store(dst.address, src.place, shape, sizeof(T));
}

// Arithmetic is modelled for float alone.
using Floats = LocalTensor<float>;

enum class RoundMode : uint8_t { CAST_NONE, CAST_RINT };

template <class T, class U>
void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src, const RoundMode& mode,
          uint32_t count);

template <class T>
void Duplicate(const LocalTensor<T>& dst, const T& value, const int32_t& count);
template <class T>
void Sqrt(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count);
template <class T, bool kSetsMask = true>
void Adds(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar,
          const int32_t& count);
template <class T, bool kSetsMask = true>
void Muls(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar,
          const int32_t& count);
template <class T, bool kSetsMask = true>
void Mins(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar,
          const int32_t& count);
template <class T, bool kSetsMask = true>
void Maxs(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalar,
          const int32_t& count);
template <class T, class U>
void Axpy(const LocalTensor<T>& dst, const LocalTensor<U>& src, const U& scalar,
          const int32_t& count);
template <class T>
void Add(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count);
template <class T>
void Mul(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count);
template <class T>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const int32_t& count);
template <class T>
void ReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
               int32_t count);

}  // namespace AscendC

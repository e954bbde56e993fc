// The types of the Ascend C calls that the emulator models. The tests compile this file with the
// emulator's header, and scripts/check-cann with CANN's, so the two cannot drift apart.
#include <type_traits>

#include "kernel_operator.h"

namespace {

using namespace AscendC;
using Local = LocalTensor<float>;
using Global = GlobalTensor<float>;
using Queue = TQue<TPosition::VECIN, 2>;
using Buffer = TBuf<TPosition::VECCALC>;

// A call compiles only if some overload of the function has exactly this type.
template <class Function>
constexpr bool is(Function* /*function*/) {
  return true;
}
template <class Function, class Class>
constexpr bool is_member(Function Class::* /*function*/) {
  return true;
}

static_assert(is<int64_t()>(GetBlockIdx));
static_assert(is<uint8_t*(uint8_t*)>(GetUserWorkspace));
static_assert(is<void()>(SyncAll<true>) && is<void()>(PipeBarrier<PIPE_V>));
static_assert(is<void(int32_t)>(SetFlag<HardEvent::V_S>));
static_assert(is<void(int32_t)>(WaitFlag<HardEvent::S_V>));

static_assert(is_member<void(float*), Global>(&Global::SetGlobalBuffer));
static_assert(is_member<float(uint64_t) const, Global>(&Global::GetValue));
static_assert(is_member<Global(uint64_t) const, Global>(&Global::operator[]));
static_assert(is_member<float(uint32_t) const, Local>(&Local::GetValue));
static_assert(is_member<Local(uint32_t) const, Local>(&Local::operator[]));

static_assert(is_member<Local(), Queue>(&Queue::AllocTensor<float>));
static_assert(is_member<bool(const Local&), Queue>(&Queue::EnQue<float>));
static_assert(is_member<Local(), Queue>(&Queue::DeQue<float>));
static_assert(is_member<void(Local&), Queue>(&Queue::FreeTensor<float>));
static_assert(is_member<Local(), Buffer>(&Buffer::Get<float>));
static_assert(is_member<bool(Queue&, uint8_t, uint32_t), TPipe>(&TPipe::InitBuffer));
static_assert(is_member<bool(Buffer&, uint32_t), TPipe>(&TPipe::InitBuffer));
static_assert(is_member<int8_t(HardEvent), TPipe>(&TPipe::FetchEventID));

// They have constructors, so a list that leaves out some fields does not compile.
using Shape = DataCopyExtParams;
using Padding = DataCopyPadExtParams<float>;
static_assert(!std::is_aggregate_v<Shape> && !std::is_aggregate_v<Padding>);
static_assert(std::is_same_v<decltype(Shape::blockCount), uint16_t>);
static_assert(std::is_same_v<decltype(Shape::blockLen), uint32_t>);
static_assert(std::is_same_v<decltype(Shape::srcStride), uint32_t>);
static_assert(std::is_same_v<decltype(Shape::dstStride), uint32_t>);
static_assert(std::is_same_v<decltype(Padding::rightPadding), uint8_t>);
static_assert(is<void(const Local&, const Global&, const Shape&, const Padding&)>(DataCopyPad));
static_assert(is<void(const Global&, const Local&, const Shape&)>(DataCopyPad));

// They are templates, so a scalar of another type than the tensor's is not converted.
using WithScalar = void(const Local&, const Local&, const float&, const int32_t&);
using Binary = void(const Local&, const Local&, const Local&, const int32_t&);
static_assert(is<void(const Local&, const float&, const int32_t&)>(Duplicate<float>));
static_assert(is<void(const Local&, const Local&, const int32_t&)>(Sqrt<float>));
static_assert(is<WithScalar>(Adds<float, true>) && is<WithScalar>(Muls<float, true>));
static_assert(is<WithScalar>(Mins<float, true>) && is<WithScalar>(Maxs<float, true>));
static_assert(is<WithScalar>(Axpy<float, float>));
static_assert(is<Binary>(Add<float>) && is<Binary>(Mul<float>) && is<Binary>(Div<float>));
static_assert(is<void(const Local&, const Local&, const Local&, int32_t)>(ReduceSum<float>));

using Halves = LocalTensor<half>;
static_assert(is<void(const Local&, const Halves&, const RoundMode&, uint32_t)>(Cast<float, half>));
static_assert(is<void(const Halves&, const Local&, const RoundMode&, uint32_t)>(Cast<half, float>));

}  // namespace

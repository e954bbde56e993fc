// Not __builtin_cpu_supports: it needs a library that clang-cl does not link.
#include "core/runtime/processor.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace rowfold::processor {
namespace {

struct Features {
  bool avx2 = false;
  bool avx512 = false;
  bool amd = false;
};

Features detect() {
  Features found;
#ifdef __x86_64__
  // The bits of XCR0 for the XMM and YMM registers, and for those with the masks and ZMM.
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xe6;
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid(0, &eax, &ebx, &ecx, &edx);
  found.amd = ebx == signature_AMD_ebx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  if (!has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return found;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return found;
  found.avx2 = has(saved, kYmmState) && has(ebx, bit_AVX2);
  found.avx512 = found.avx2 && has(saved, kZmmState) &&
                 has(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
#endif
  return found;
}

// A virtual machine takes microseconds over each CPUID.
const Features& features() {
  static const Features found = detect();
  return found;
}

}  // namespace

bool has_avx2() {
  return features().avx2;
}

bool has_avx512() {
  return features().avx512;
}

bool is_amd() {
  return features().amd;
}

}  // namespace rowfold::processor

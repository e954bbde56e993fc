// The x86 instruction sets that the processor has, and whose registers the system saves.
#pragma once

namespace rowfold::processor {

/// With FMA and F16C.
bool has_avx2();
/// The subsets F, BW, DQ and VL, and all that has_avx2 asks for.
bool has_avx512();
bool is_amd();

}  // namespace rowfold::processor

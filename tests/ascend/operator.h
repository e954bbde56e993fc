// Runs an operator on the emulator, as CANN would.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "register/op_def_registry.h"

namespace rowfold::test {

struct Operand {
  uint8_t* data;
  std::vector<int64_t> shape;
  ge::DataType dtype = ge::DT_FLOAT;
};

/// Orders the arguments by the operator's definition, tiles it, and runs its entry point. Returns
/// false if the definition has no such dtypes, or if the tiling function refuses.
bool run_operator(const std::string& name, const std::map<std::string, Operand>& tensors,
                  const std::map<std::string, double>& attributes);

}  // namespace rowfold::test

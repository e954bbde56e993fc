// The entry point of the operator RowfoldWeightGradient.
#include "dots.h"

extern "C" __global__ __aicore__ void rowfold_weight_gradient(GM_ADDR edges, GM_ADDR x,
                                                              GM_ADDR grad_out, GM_ADDR grad_weight,
                                                              GM_ADDR /*workspace*/,
                                                              GM_ADDR tiling) {
  KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIV_ONLY);
  REGISTER_TILING_DEFAULT(rowfold::ascend::DotTiling);
  GET_TILING_DATA_WITH_STRUCT(rowfold::ascend::DotTiling, data, tiling);
  rowfold::ascend::weight_gradient({edges, x, grad_out, grad_weight}, data);
}

#include "cpu/kernels.h"

namespace rowfold::ROWFOLD_TARGET {

extern constinit const Kernels kKernels{ROWFOLD_TARGET_NAME,
                                        aggregate,
                                        extremum_backward,
                                        edge_dot,
                                        attention,
                                        attention_backward,
                                        lookup,
                                        sample_weight_gradient,
                                        update,
                                        gather_probe,
                                        statistics,
                                        aggregate_relu,
                                        aggregate_relu_backward,
                                        quantize,
                                        aggregate_quantized,
                                        multiply,
                                        aggregate_linear,
                                        spgemm_lengths,
                                        spgemm,
                                        run_message,
                                        dropout,
                                        search,
                                        farthest};

}  // namespace rowfold::ROWFOLD_TARGET

#include "reference/kernels.h"

namespace rowfold::reference {

extern constinit const Kernels kKernels{"reference",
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

}  // namespace rowfold::reference

"""The drop-in for FBGEMM's table-batched embedding bags."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from rowfold._native.table_calls import (
    UpdateOptions,
)
from rowfold.embedding import (
    _fbgemm,
    _optimizer_args,
    _script,
    _tools,
    _writeback,
)
from rowfold.embedding._batches import TableBatches
from rowfold.embedding._checkpoint import RECORDS
from rowfold.embedding._fused import eager
from rowfold.embedding._lookup import Lookup
from rowfold.embedding._optimizer_args import OptimizerArgs
from rowfold.embedding.enums import (
    FLOAT_TYPES,
    BoundsCheckMode,
    OptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
    member_of,
)


def _warn_of_difference(option: str, optimizer: OptimType, stacklevel: int) -> None:
    warnings.warn(
        f"rowfold applies {option} with {optimizer.name}, where FBGEMM ignores it: "
        "set it to 0 for FBGEMM's results",
        stacklevel=stacklevel,
    )


class SplitTableBatchedEmbeddingBagsCodegen(TableBatches):
    """Many embedding tables, looked up in one call and updated by its backward pass.

    The arguments and their defaults are FBGEMM's; one that is not implemented is refused.
    `embedding_specs` holds `(rows, dim, EmbeddingLocation, ComputeDevice)` for each table, and
    `feature_table_map` the table of each feature. The weights start at zero.
    `fused_optimizer` is a handle for learning-rate schedulers.
    """

    _given_args = OptimizerArgs()
    _writers = 0
    _script_link: Tensor

    def __init__(
        self,
        embedding_specs: Sequence[Sequence[Any]],
        feature_table_map: Sequence[int] | None = None,
        *,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        optimizer: OptimType = OptimType.EXACT_SGD,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        beta1: float = 0.9,
        beta2: float = 0.999,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: Any = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        table_names: Sequence[str] | None = None,
        preallocated_host_buffers: Mapping[str, Tensor] | None = None,
        **other: Any,
    ) -> None:
        super().__init__()
        _tools.adapt()
        _fbgemm.check_other(other)
        self.embedding_table_index_type = other.get("embedding_table_index_type", torch.int64)
        self.embedding_specs = _fbgemm.read_specs(embedding_specs)
        self.feature_table_map = _fbgemm.read_feature_map(
            feature_table_map, len(self.embedding_specs)
        )
        self.table_names = table_names
        self.dims = [dim for _, dim in self._table_shapes()]
        self.total_D = sum(self.dims[table] for table in self.feature_table_map)
        self.max_D = max(self.dims)
        self.total_hash_size = sum(spec[0] for spec in self.embedding_specs)
        sizes = [rows * dim for rows, dim in self._table_shapes()]
        self.weights_physical_offsets = [0, *accumulate(sizes[:-1])]
        self.weights_physical_placements = [spec[2] for spec in self.embedding_specs]

        self.pooling_mode = member_of(PoolingMode, "pooling_mode", pooling_mode)
        if self.pooling_mode == PoolingMode.NONE and len(set(self.dims)) > 1:
            raise ValueError(f"PoolingMode.NONE needs tables of one dim, got {self.dims}")
        self.bounds_check_mode = _fbgemm.read_bounds_check_mode(bounds_check_mode)
        precision = member_of(SparseType, "weights_precision", weights_precision, *FLOAT_TYPES)
        self.output_dtype = member_of(SparseType, "output_dtype", output_dtype, *FLOAT_TYPES)

        self.optimizer = member_of(OptimType, "optimizer", optimizer)
        self.weight_decay_mode = member_of(WeightDecayMode, "weight_decay_mode", weight_decay_mode)
        self._given_args = args = _optimizer_args.among(other)._replace(
            stochastic_rounding=stochastic_rounding,
            gradient_clipping=gradient_clipping,
            max_gradient=max_gradient,
            max_norm=max_norm,
            eps=eps,
            beta1=beta1,
            beta2=beta2,
            weight_decay=weight_decay,
        )
        mode = self.weight_decay_mode
        handle = _optimizer_args.make_handle(self.optimizer, learning_rate, args, mode)
        self.max_norm = float(max_norm)
        extra, features = other.get("extra_optimizer_config"), len(self.feature_table_map)
        self._writers = _writeback.read(extra, self.optimizer, self.pooling_mode, features)

        device = _fbgemm.read_device(device, self.embedding_specs[0][3])
        self._hold_arrays(preallocated_host_buffers or {}, precision, handle.kind, device)
        # Autograd calls a backward pass only for something that requires a gradient.
        self.placeholder_autograd_tensor = torch.nn.Parameter(torch.empty(0, device=device))
        repaired = self.weights.new_zeros(1, dtype=torch.int64)
        self.register_buffer("bounds_check_warning", repaired, persistent=False)
        self._fuse(handle)
        self._warn_of_decay()
        self._warn_of_max_norm()

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        _tools.adapt()

    def __prepare_scriptable__(self) -> torch.nn.Module:
        _script.prepare(self)
        return self

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
        total_unique_indices: int | None = None,
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        """`offsets` has feature 0's bags, then feature 1's, and so on, and ends at `len(indices)`.

        The result is `[B, total_D]`, or `[len(indices), dim]` with no pooling. With variable batch
        sizes it is flat: for each rank, a `[bags, dim]` block for each feature.
        """
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return _script.look_up(  # type: ignore[no-any-return]
                self._script_link,
                self.weights,
                indices,
                offsets,
                per_sample_weights,
                feature_requires_grad,
                batch_size_per_feature_per_rank,
                vbe_output,
                vbe_output_offsets,
            )
        optional = per_sample_weights, feature_requires_grad, batch_size_per_feature_per_rank
        return self._look_up(indices, offsets, *optional, vbe_output, vbe_output_offsets)

    @eager
    def _look_up(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None,
        feature_requires_grad: Tensor | None,
        batch_sizes: Sequence[Sequence[int]] | None,
        vbe_output: Tensor | None,
        vbe_output_offsets: Tensor | None,
    ) -> Tensor:
        _fbgemm.refuse({"vbe_output": vbe_output, "vbe_output_offsets": vbe_output_offsets})
        if torch._C._get_tracing_state():
            raise RuntimeError("torch.jit.trace would freeze these ids: use torch.jit.script")
        wanted = self._wanted(feature_requires_grad)
        batch, scales = self._read_inputs(indices, offsets, per_sample_weights, batch_sizes)
        shape: tuple[int, ...] = (batch.out_size,)
        if self.pooling_mode == PoolingMode.NONE:
            shape = (len(indices), self.max_D)
        elif batch_sizes is None:
            shape = ((len(offsets) - 1) // len(self.feature_table_map), self.total_D)
        step, lr = int(self.fused_step) + 1, self.get_learning_rate()
        flat, bound = self._flat_weights(), self._handle.param_groups[0]["max_gradient"]
        idle = None
        if self._writers:
            ids, _, features = self._repaired(indices, offsets, None)
            idle = _writeback.idle_lookups(ids, features, self._writers)

        def update(_: object, grad: Tensor, sample_weights: Tensor | None) -> None:
            grad = grad if idle is None else grad.masked_fill(idle[:, None], 0)
            self._update(batch, flat, bound, grad, sample_weights, step, lr)

        lookup = Lookup(batch, flat, shape, FLOAT_TYPES[self.output_dtype], bound, update, wanted)
        out = lookup.run(self.placeholder_autograd_tensor, scales)
        self.fused_step.fill_(step)
        return out

    def _finish_options(self, options: UpdateOptions) -> None:
        options.max_norm = self.max_norm

    def _settle_state(self) -> None:
        super()._settle_state()
        # It is in no checkpoint, so loading with assign=True would leave it on the meta device.
        if self.bounds_check_warning.device != self.weights.device:
            self.bounds_check_warning = self.weights.new_empty(1, dtype=torch.int64)
        self.bounds_check_warning.zero_()

    def _in_own_format(self, entries: dict[str, Any]) -> dict[str, Any]:
        if "weights_offsets" not in entries:
            return entries
        tables = self.feature_table_map
        layout = {
            "rows_per_table": [self.embedding_specs[table][0] for table in tables],
            "D_offsets": [0, *accumulate(self.feature_dims.tolist())],
            "weights_offsets": [self.weights_physical_offsets[table] for table in tables],
        }
        records = {name: getattr(self, name) for name in RECORDS}
        return records | _fbgemm.read_checkpoint(entries, layout)

    def _warn_of_decay(self) -> None:
        group = self._handle.param_groups[0]
        if not group["weight_decay"]:
            return
        if group["weight_decay_mode"] == "none":
            warnings.warn(
                "weight_decay has no effect with WeightDecayMode.NONE: choose L2 or DECOUPLE",
                stacklevel=3,
            )
        elif self._handle.kind in ("sgd", "adagrad"):
            _warn_of_difference("weight_decay", self.optimizer, stacklevel=4)

    def _warn_of_max_norm(self) -> None:
        if self.max_norm and self._handle.kind != "rowwise_adagrad":
            _warn_of_difference("max_norm", self.optimizer, stacklevel=4)

    @property
    def optimizer_args(self) -> OptimizerArgs:
        """The optimizer's settings, as a named tuple. Assign another to change them."""
        return _optimizer_args.read(self)

    @optimizer_args.setter
    def optimizer_args(self, args: OptimizerArgs) -> None:
        _optimizer_args.write(self, args)
        self._warn_of_decay()
        self._warn_of_max_norm()

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.split_embedding_weights():
            table.uniform_(min_val, max_val)

    def get_learning_rate(self) -> float:
        return self._handle.hyper_parameters()["lr"]

    def set_learning_rate(self, lr: float) -> None:
        self._handle.set_hyper_parameters({"lr": lr})

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        """Change any of `lr`, `eps`, `beta1`, `beta2` and `weight_decay`."""
        self._handle.set_hyper_parameters(params_dict)
        if "weight_decay" in params_dict:
            self._warn_of_decay()

    def set_optimizer_step(self, step: int) -> None:
        """The next forward pass is number `step + 1`."""
        if operator.index(step) < 0:
            raise ValueError(f"step must be at least 0, got {step}")
        self.fused_step.fill_(step)

    def reset_embedding_weight_momentum(self, *args: Any, **kwargs: Any) -> None:
        """TorchRec calls this to evict rows. FBGEMM acts on it only with row-wise Adagrad."""
        if self._handle.kind == "rowwise_adagrad":
            raise NotImplementedError(
                "reset_embedding_weight_momentum is not implemented for EXACT_ROWWISE_ADAGRAD"
            )

    def flush(self) -> None:
        """There is no cache to write back."""

    def prefetch(self, indices: Tensor, offsets: Tensor, *args: Any, **kwargs: Any) -> None:
        """There is no cache to fill."""

    def reset_cache_states(self) -> None:
        """There is no cache to empty."""

    @staticmethod
    def get_table_name_for_logging(table_names: Sequence[str] | None) -> str:
        names = ["<Unknown>"] if table_names is None else sorted({*table_names})
        return names[0] if len(names) == 1 else f"<{len(names)} tables>: {names}"

    def extra_repr(self) -> str:
        return (
            f"tables={len(self.dims)}, rows={self.total_hash_size}, total_D={self.total_D}, "
            f"pooling_mode={self.pooling_mode.name}, optimizer={self.optimizer.name}"
        )

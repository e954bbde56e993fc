"""What the modules share: the optimizer's state beside the weights, and the update."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from rowfold._native import runtime, table_calls
from rowfold._native.table_calls import (
    Batch,
    StateKind,
    UpdateOptions,
    state_kinds,
)
from rowfold._native.torch_arrays import TORCH, CudaArrays
from rowfold._torch.library import accumulator_dtype
from rowfold.embedding import _checkpoint
from rowfold.embedding._lookup import flattened
from rowfold.embedding.optimizer import KINDS, FusedOptimizer, corrects_bias

_Forward = TypeVar("_Forward", bound=Callable[..., Tensor])


def eager(forward: _Forward) -> _Forward:
    """Keeps `forward` out of compiled graphs, which could drop or reorder the update."""
    return cast(_Forward, torch.compiler.disable(forward))


def allocate(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Uninitialised. On the CPU it is in huge pages, which spare random rows their TLB misses."""
    like = torch.empty(0, dtype=dtype, device=device)
    return TORCH.empty(shape, TORCH.dtype(like)) if like.is_cpu else like.new_empty(shape)


class FusedTables(torch.nn.Module):
    """Tables in one flat array. It adds nothing to a module until `_fuse` is called."""

    fused_optimizer: FusedOptimizer | None = None
    first_state: Tensor | None
    second_state: Tensor | None
    # The counters stay on the CPU, so that reading them never waits for a GPU.
    fused_step: Tensor
    fused_seed: Tensor  # 0 until stochastic rounding first applies.

    _WEIGHTS: str  # The name of the attribute that holds them.
    _owners: Tensor | None = None

    def _table_shapes(self) -> list[tuple[int, int]]:
        raise NotImplementedError

    def _finish_options(self, options: UpdateOptions) -> None:
        """Add what only this kind of module has."""

    def _in_own_format(self, entries: dict[str, Any]) -> dict[str, Any]:
        """Convert another library's checkpoint. Raises ValueError if it is of other tables."""
        return entries

    @property
    def _weights(self) -> Tensor:
        weights: Tensor = getattr(self, self._WEIGHTS)
        return weights

    @property
    def _handle(self) -> FusedOptimizer:
        if self.fused_optimizer is None:  # Tools that walk over attributes expect this error.
            raise AttributeError("the module has no fused optimizer")
        return self.fused_optimizer

    def _fuse(self, optimizer: FusedOptimizer) -> None:
        self.fused_optimizer = optimizer
        with torch.inference_mode(False):  # Or a lookup outside that mode could not be counted.
            self.fused_step = torch.zeros(1, dtype=torch.int64, device="cpu")
            self.fused_seed = torch.zeros(1, dtype=torch.int64, device="cpu")
        for name in _checkpoint.STATES:
            self.register_buffer(name, self._buffers.get(name))
        self._settle_state()

    def _settle_state(self) -> None:
        """Bring the state to the weights' device and precision. State that is absent is zero."""
        weights, tables = self._weights, self._table_shapes()
        dtype = accumulator_dtype(weights)
        for name, kind in zip(_checkpoint.STATES, state_kinds(self._handle.kind), strict=True):
            if kind == StateKind.none:
                continue
            state = self._buffers[name]
            if state is None or state.is_meta:
                size = sum(rows * (1 if kind == StateKind.row else d) for rows, d in tables)
                state = allocate((size,), dtype, weights.device).zero_()
            self._buffers[name] = state.to(weights.device, dtype)
        # On their own device they stay, since a captured CUDA graph may hold their address.
        if self._owners is not None and self._owners.device != weights.device:
            self._owners = None
        self._seed_rounding()

    def _restart_optimizer(self) -> None:
        self._settle_state()
        self.fused_step.zero_()
        for state in self._states():
            state.zero_()

    def _states(self) -> list[Tensor]:
        return [state for state in (self.first_state, self.second_state) if state is not None]

    def _seed_rounding(self) -> bool:
        """Whether rounding is stochastic. Only then is a number taken from torch's generator."""
        rounds = self._handle.param_groups[0]["stochastic_rounding"] and self._weights.itemsize == 2
        if rounds and not self.fused_seed.item():
            self.fused_seed.random_(1, 2**62)
        return bool(rounds)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        apply: Callable[..., Any] = super()._apply
        if self.fused_optimizer is None:
            return apply(fn, recurse)
        states = self._states()

        def move(tensor: Tensor) -> Tensor:
            # The state moves with the weights, but `half()` must not round it.
            if any(tensor is state for state in states) and (
                tensor.is_meta or fn(tensor.new_empty(0)).dtype != tensor.dtype
            ):
                return tensor
            return fn(tensor)

        apply(move, recurse)
        self._settle_state()
        if self._weights.is_cpu and self._weights.is_shared():
            self.fused_step.share_memory_()
            self.fused_seed.share_memory_()
        return self

    def _flat_weights(self) -> Tensor:
        weights = self._weights
        if not (weights.is_leaf and weights.is_contiguous() and TORCH.is_addressable(weights)):
            raise RuntimeError(
                f"{self._WEIGHTS} must be a plain, contiguous tensor that a fused optimizer can "
                "update in place, not a strided, wrapped or computed one"
            )
        return weights.detach().view(-1)

    def _check_unmoved(self, read: Tensor) -> None:
        if read.data_ptr() != self._weights.data_ptr():
            raise RuntimeError(
                f"{self._WEIGHTS} was replaced after the forward pass, as `to` and "
                "`functional_call` do, so the fused optimizer cannot update the table that was read"
            )

    def _update(
        self,
        batch: Batch,
        weights: Tensor,
        max_gradient: float | None,
        grad: Tensor,
        sample_weights: Tensor | None,
        step: int | None = None,
        lr: float | None = None,
    ) -> None:
        """Updates as step `step`, or else counts a step of its own."""
        self._check_unmoved(weights)
        grad = flattened(grad, weights)
        arrays = TORCH.for_device_of(weights)
        options = self._handle._native_options()
        options.learning_rate = options.learning_rate if lr is None else lr
        options.step = int(self.fused_step) + 1 if step is None else step
        options.max_gradient = max_gradient or 0.0
        options.stochastic_rounding = self._seed_rounding()
        if options.stochastic_rounding:
            options.rounding_seed = int(self.fused_seed)
        self._finish_options(options)
        owners = self._take_owners(arrays, options) if isinstance(arrays, CudaArrays) else None
        for written in (self._weights, *self._states()):
            TORCH.mark_written(written)
        counters = (
            torch._C._to_dlpack(self.fused_step) if step is None else None,
            torch._C._to_dlpack(self.fused_seed) if options.stochastic_rounding else None,
        )
        tables = weights, self.first_state, self.second_state
        table_calls.update(arrays, batch, options, tables, grad, sample_weights, owners, counters)
        if owners is not None:
            self._owners = owners

    def _take_owners(self, arrays: CudaArrays, options: UpdateOptions) -> Tensor | None:
        """The zeros for a GPU's sort-free path. An update that fails never hands them back."""
        varies = options.stochastic_rounding or corrects_bias(self._handle.kind)
        if varies and arrays.is_capturing():
            raise RuntimeError(
                "a CUDA graph would replay one step's bias correction and rounding: capture needs "
                "sgd, adagrad or rowwise_adagrad, without stochastic rounding"
            )
        if runtime.is_deterministic():
            return None
        owners, self._owners = self._owners, None
        if owners is None or owners.device != arrays.device:
            rows = sum(rows for rows, _ in self._table_shapes())
            owners = arrays.empty((rows,), "int32").zero_()
        return owners

    # Tools such as torch.distributed.checkpoint expect an attribute for each key of a state_dict.

    @property
    def fused_version(self) -> Tensor:
        return torch.tensor([_checkpoint.VERSION], device="cpu")

    @property
    def fused_kind(self) -> Tensor:
        return torch.tensor([KINDS.index(self._handle.kind)], device="cpu")

    @property
    def fused_tables(self) -> Tensor:
        return torch.tensor(self._table_shapes(), device="cpu")

    @property
    def fused_hyper_parameters(self) -> Tensor:
        values = list(self._handle.hyper_parameters().values())
        return torch.tensor(values, dtype=torch.float64, device="cpu")

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.fused_optimizer is not None:
            destination.update({prefix + name: getattr(self, name) for name in _checkpoint.RECORDS})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        load = super()._load_from_state_dict
        if self.fused_optimizer is None:
            load(
                state_dict,
                prefix,
                local_metadata,
                strict,
                missing_keys,
                unexpected_keys,
                error_msgs,
            )
            return
        names = (self._WEIGHTS, *_checkpoint.STATES, *_checkpoint.RECORDS)
        own = {name: tensor for name in names if (tensor := getattr(self, name)) is not None}
        entries = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        try:
            entries = self._in_own_format(entries)
            saved = {name: entries[name] for name in names if name in entries}
            weights_only = list(saved) == [self._WEIGHTS]
            if saved:
                _checkpoint.check(saved, own, weights_only)
        except ValueError as fault:
            error_msgs.append(f"{prefix[:-1] or type(self).__name__} was not loaded: {fault}")
            return
        state_dict = {prefix + name: value for name, value in entries.items()}
        missing: list[str] = []
        unexpected: list[str] = []
        load(state_dict, prefix, local_metadata, strict, missing, unexpected, error_msgs)
        ours = [prefix + name for name in (*names, "placeholder_autograd_tensor")]
        missing_keys += [key for key in missing if not (saved and key in ours)]
        unexpected_keys += [key for key in unexpected if key not in ours]
        if weights_only:
            self._restart_optimizer()
        elif saved:
            self.fused_step.copy_(saved["fused_step"])
            self.fused_seed.copy_(saved["fused_seed"])
            self._handle._resume(_checkpoint.hyper_parameters(saved))
            self._settle_state()

"""Int8 features, for inference."""

from typing import Any

from rowfold._native.arguments import arrays_of, check
from rowfold._native.arrays import FLOATS, NUMPY, Array
from rowfold.ops._dispatch import operators_for


class Quantized:
    """Rows of int8 `values`, each of which stands for itself times its float32 entry of `scales`.

    `quantize` makes one, and `aggregate` takes it in place of `x`. It pickles.
    """

    def __init__(self, values: Array, scales: Array) -> None:
        arrays = check("values", values, ("int8",))
        check("scales", scales, ("float32",), arrays)
        if list(scales.shape) != [values.shape[0]]:
            raise ValueError(
                f"scales must have shape [{values.shape[0]}], got shape {list(scales.shape)}"
            )
        if arrays is not NUMPY and scales.device != values.device:
            raise ValueError(f"scales must be on {values.device} like values, got {scales.device}")
        self.values, self.scales = values, scales

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.scales.nbytes)

    def dequantize(self) -> Array:
        """The float32 array that the rows stand for."""
        wide = arrays_of("values", self.values).cast(self.values, "float32")
        wide *= self.scales.reshape(self.shape[0], *[1] * (wide.ndim - 1))
        return wide

    def to(self, device: Any) -> "Quantized":
        """The same rows as tensors on a torch device."""
        import torch

        from rowfold._torch.quantized import aligned

        values, scales = (torch.as_tensor(a).to(device) for a in (self.values, self.scales))
        return Quantized(aligned(values), scales)

    def __repr__(self) -> str:
        return f"Quantized(shape={list(self.shape)})"


def quantize(x: Array) -> Quantized:
    """`x` as int8 rows with a scale each, which `aggregate` gathers at a quarter of the traffic.

    A row's scale is its largest magnitude over 127, and each element is off by at most half of
    that. A row that holds a NaN or an infinity becomes all NaN. There is no gradient, so a tensor
    that requires one is refused.
    """
    return Quantized(*operators_for(check("x", x, FLOATS)).quantize(x))

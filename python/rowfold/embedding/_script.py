"""What `torch.jit.script` makes of the FBGEMM-style module: a call back to the module itself."""

import inspect
from typing import Any

import torch
from torch import Tensor

_SIZES = {"dims", "feature_table_map", "max_D", "total_D", "total_hash_size"}


def prepare(module: Any) -> None:
    """Hide all but `forward`, the tensors and the sizes from the compiler.

    Torch puts what is hidden on the scripted module as it is, so methods act on the original.
    """
    # TorchScript holds no Python object, but it hands a tensor back with its attributes.
    module._script_link = torch.empty(0, device="cpu")
    module._script_link.module = module
    members = inspect.getmembers(type(module))
    properties = {name for name, member in members if isinstance(member, property)}
    own = {*dir(module)} - {*dir(torch.nn.Module()), *module._buffers, *module._parameters}
    hidden = {name for name in own - properties - _SIZES if not name.startswith("_")}
    type(module).__jit_unused_properties__ = sorted(properties)
    module.__jit_ignored_attributes__ = sorted(
        hidden | {"iter", "_save_to_state_dict", "_load_from_state_dict"}
    )


@torch.jit.ignore  # type: ignore[untyped-decorator]
def look_up(
    link: Tensor,
    weights: Tensor,
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None,
    feature_requires_grad: Tensor | None,
    batch_sizes: list[list[int]] | None,
    vbe_output: Tensor | None,
    vbe_output_offsets: Tensor | None,
) -> Tensor:
    module = getattr(link, "module", None)
    if module is None or module.weights is not weights:
        raise RuntimeError(
            "a scripted module shares its tables with the original, so neither can be moved or "
            "cast, nor the scripted one copied. Do that first, and call torch.jit.script again"
        )
    optional = per_sample_weights, feature_requires_grad, batch_sizes
    out: Tensor = module._look_up(indices, offsets, *optional, vbe_output, vbe_output_offsets)
    return out

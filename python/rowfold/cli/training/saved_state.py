"""Whether a checkpoint's state fits a run, before any of it is loaded."""

from typing import Any

import torch


def check_state(state: dict[str, Any], model: torch.nn.Module, optimizer: Any) -> None:
    """Raise ValueError unless `state` has the layout that `Trainer.state` gives."""
    weights = dict(model.state_dict())
    try:
        _check_like("model", state["model"], weights)
    except ValueError as error:  # The fingerprint misses a sparse matrix's empty columns.
        raise ValueError(f"its weights do not fit: {error}") from None
    plateau = {"loss": 0.0, "accuracy": 0.0, "waited": 0, "weights": (weights, None)}
    stopping = {"rule": ("", None), "stopped": False, "rising": {"losses": [0.0]}}
    layout = {
        "optimizer": {"state": {}},
        "losses": [0.0],
        "seconds": [0.0],
        "stopping": stopping | {"plateau": plateau},
        "random": [{"cpu": torch.get_rng_state()}],
    }
    for name, like in layout.items():
        _check_like(name, state[name], like)
    if not len(state["losses"]) == len(state["seconds"]) > 0:
        raise ValueError("losses and seconds must have a number for each epoch so far")
    for random in state["random"]:
        try:
            torch.Generator().set_state(random["cpu"])
        except RuntimeError:
            raise ValueError("random must hold the states of torch's generator") from None
    _check_moments(state["optimizer"]["state"], optimizer)


def _check_moments(saved: dict[Any, Any], optimizer: Any) -> None:
    parameters = (each.data for group in optimizer.param_groups for each in group["params"])
    for index, parameter in enumerate(parameters):
        if index in saved:  # Unless it has had no gradient.
            like = {"step": torch.zeros(()), "exp_avg": parameter, "exp_avg_sq": parameter}
            _check_like(name := f"optimizer.state.{index}", saved[index], like)
            if not saved[index]["step"] >= 0:
                raise ValueError(f"{name}.step must be at least 0, got {saved[index]['step']}")


def _check_like(name: str, saved: Any, like: Any) -> None:
    """In `like`, a list's one item stands for any number of them, and a tuple for alternatives."""
    if isinstance(like, tuple):
        like = next((each for each in like if isinstance(saved, type(each))), like[0])
    if not isinstance(saved, type(like)):
        expected, found = type(like).__name__, type(saved).__name__
        raise ValueError(f"{name} must be of type {expected}, got {found}")
    if isinstance(like, dict):
        for key, item in like.items():
            if key not in saved:
                raise ValueError(f"{name} has no {key}")
            _check_like(f"{name}.{key}", saved[key], item)
    elif isinstance(like, list):
        for index, item in enumerate(saved):
            _check_like(f"{name}.{index}", item, like[0])
    elif isinstance(like, torch.Tensor) and _form(saved) != _form(like):
        raise ValueError(f"{name} must be {_form(like)}, got {_form(saved)}")


def _form(tensor: torch.Tensor) -> str:
    is_plain = tensor.layout == torch.strided and not tensor.is_meta
    return f"{tensor.dtype} {list(tensor.shape)}" if is_plain else "a tensor with no dense data"

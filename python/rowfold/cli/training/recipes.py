"""Each model's layer and default settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """A model and how to train it."""

    layer: str  # A class name that rowfold.nn and torch_geometric.nn share.
    hidden: int  # The whole hidden width, over all heads.
    dropout: float
    learning_rate: float
    epochs: int
    # "rising" and "plateau" are the rules of stopping.py; None runs every epoch.
    stopping: Literal["rising", "plateau"] | None
    patience: int
    layers: int = 2
    heads: int | None = None  # None for a layer without attention.
    activation: Literal["relu", "elu"] = "relu"
    weight_decay: float = 5e-4
    decay_output_layer: bool = True
    layer_options: Mapping[str, object] = field(default_factory=dict)


# Kipf and Welling, ICLR 2017, whose layers have no bias. `cached` spares PyG from normalising
# the graph on every call, so that it is compared at its best.
_GCN = Recipe(
    layer="GCNConv",
    hidden=16,
    dropout=0.5,
    learning_rate=0.01,
    epochs=200,
    stopping="rising",
    patience=10,
    decay_output_layer=False,
    layer_options={"bias": False, "cached": True},
)
_SAGE = Recipe(
    layer="SAGEConv",
    hidden=64,
    dropout=0.5,
    learning_rate=0.01,
    epochs=200,
    stopping="plateau",
    patience=50,
)
# Velickovic et al., ICLR 2018. They leave the end to patience; `epochs` is only a backstop.
_GAT = Recipe(
    layer="GATConv",
    hidden=64,
    heads=8,
    activation="elu",
    dropout=0.6,
    learning_rate=0.005,
    epochs=2000,
    stopping="plateau",
    patience=100,
)

RECIPES = {
    "gcn": _GCN,
    "sage": _SAGE,
    "sage-max": replace(_SAGE, layer_options={"aggr": "max"}),
    "gat": _GAT,
    "gatv2": replace(_GAT, layer="GATv2Conv"),
    "transformer": replace(_SAGE, layer="TransformerConv", heads=4, learning_rate=0.005),
}


def choose_recipe(
    model: str,
    *,
    epochs: int | None = None,
    hidden: int | None = None,
    dropout: float | None = None,
    learning_rate: float | None = None,
    layers: int | None = None,
) -> Recipe:
    """The defaults of `model`, changed by the options that are given."""
    if model not in RECIPES:
        raise ValueError(f"model must be one of {', '.join(RECIPES)}, got {model!r}")
    recipe = RECIPES[model]
    if epochs is not None:
        if epochs < 1:
            raise ValueError(f"epochs must be at least 1, got {epochs}")
        recipe = replace(recipe, epochs=epochs, stopping=None)
    if hidden is not None:
        if not 1 <= hidden < 2**31:
            raise ValueError(f"hidden must be at least 1 and below 2^31, got {hidden}")
        heads = recipe.heads and math.gcd(recipe.heads, hidden)
        recipe = replace(recipe, hidden=hidden, heads=heads)
    if dropout is not None:
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, got {dropout}")
        recipe = replace(recipe, dropout=dropout)
    if learning_rate is not None:
        if not 0 < learning_rate < math.inf:
            raise ValueError(f"lr must be above 0 and finite, got {learning_rate}")
        recipe = replace(recipe, learning_rate=learning_rate)
    if layers is not None:
        if not 1 <= layers <= 1000:
            raise ValueError(f"layers must be from 1 to 1,000, got {layers}")
        recipe = replace(recipe, layers=layers)
    return recipe

"""The families of benchmarks. To add one, write a generator of cases and list it here."""

from dataclasses import dataclass
from typing import Literal

from rowfold.cli.bench.peers import DGL, MKL

LAYER_WIDTH = 128
LAYER_HEADS = 4
SAMPLED_INPUT, SAMPLED_HIDDEN, SEEDS, FANOUTS = 128, 256, 1024, (15, 10, 5)
SMALL_WIDTH, MOLECULES, CALLERS = 64, 32, 4

# What a family runs on: graphs, ids for embedding tables, or small graphs that it makes itself.
Inputs = Literal["graphs", "ids", "its own"]


@dataclass(frozen=True)
class Family:
    title: str
    # "module.function" in this package, named rather than imported because it needs torch.
    # It takes an input and the settings, and yields cases, or rows that it has measured itself.
    cases: str
    width: int | None = None  # Of its arrays of nodes; None for each of the settings' widths.
    reads_nodes: bool = False  # Whether it uses a file's features and labels.
    takes_halves: bool = False
    by_default: bool = True  # Whether it runs when no family is named.
    workers: tuple[str, ...] = ()  # Its peers that run in processes of their own.
    inputs: Inputs = "graphs"


def _layer(name: str, cases: str) -> Family:
    shape = f"{LAYER_WIDTH} in, {LAYER_HEADS} heads of {LAYER_WIDTH // LAYER_HEADS}"
    title = f"{name} ({shape}), forward and backward"
    return Family(title, cases, LAYER_WIDTH, takes_halves=True, workers=(DGL,))


def _kernel(title: str, cases: str, *workers: str) -> Family:
    return Family(title, f"aggregate.{cases}", workers=workers)


def _named(title: str, cases: str, width: int | None = None) -> Family:
    return Family(title, cases, width, by_default=False)


def _attention(name: str, cases: str, passes: str = "forward") -> Family:
    title = f"rowfold.{name} ({LAYER_HEADS} heads of {LAYER_WIDTH // LAYER_HEADS}), {passes}"
    return _named(title, f"attention_kernels.{cases}", LAYER_WIDTH)


def _model(name: str, cases: str) -> Family:
    return Family(f"a training step of PyG's two-layer {name} model", f"models.{cases}")


def _sampled(title: str, cases: str) -> Family:
    shape = f"{SAMPLED_HIDDEN} wide, {SEEDS} seeds, fanouts {'/'.join(map(str, FANOUTS))}"
    return Family(f"{title} of GraphSAGE ({shape})", f"sampled.{cases}", SAMPLED_HIDDEN)


def _small(title: str, cases: str) -> Family:
    return Family(title, f"small.{cases}", by_default=False, inputs="its own")


def _tables(optimizer: str, cases: str) -> Family:
    title = f"embedding tables with {optimizer}"
    return Family(title, f"embedding.steps.{cases}", by_default=False, inputs="ids")


FAMILIES = {
    "sum": _kernel("sum aggregation, forward", "sum_cases", DGL, MKL),
    "sum-backward": _kernel(
        "sum aggregation, forward and backward", "sum_backward_cases", DGL, MKL
    ),
    "min": _kernel("min aggregation, forward and backward", "min_cases", DGL),
    "max": _kernel("max aggregation, forward and backward", "max_cases", DGL),
    "plan": Family("planning from shuffled edges", "plan.cases", width=4),
    "epoch": Family("a training epoch of a two-layer GCN", "epoch.cases", 16, reads_nodes=True),
    "gat": _layer("GATConv", "attention.gat_cases"),
    "gatv2": _layer("GATv2Conv", "attention.gatv2_cases"),
    "transformer": _layer("TransformerConv", "attention.transformer_cases"),
    "gat-kernel": _attention("gat", "gat_cases"),
    "gatv2-kernel": _attention("gatv2", "gatv2_cases"),
    "dot-kernel": _attention("dot_attention", "dot_cases"),
    "gatv2-backward": _attention("gatv2", "gatv2_backward_cases", "forward and backward"),
    "dot-backward": _attention("dot_attention", "dot_backward_cases", "forward and backward"),
    "int8": _named("sum of quantized features, forward", "narrow.int8_cases"),
    "bfloat16": _named("sum of bfloat16 features, forward", "narrow.bfloat16_cases"),
    "linear": _named(f"aggregate_linear, {LAYER_WIDTH} out, forward", "products.linear_cases"),
    "spgemm": _named("the square of the adjacency matrix", "products.spgemm_cases", width=4),
    "model-gcn": _model("GCN", "gcn_cases"),
    "model-sage": _model("SAGE-max", "sage_cases"),
    "model-gin": _model("GIN", "gin_cases"),
    "model-gatv2": _model("GATv2", "gatv2_cases"),
    "message-gated": _named("a training step of ResGatedGraphConv", "messages.gated_cases"),
    "message-softmax": _named("a training step of GENConv", "messages.softmax_cases"),
    "sampled": _sampled("a mini-batch step, planning included,", "step_cases"),
    "loader": _sampled("an epoch from NeighborLoader, sampling included,", "loader_cases"),
    "molecules": _small(
        f"a training step on a new batch of {MOLECULES} molecule-sized graphs", "molecules"
    ),
    "serving": _small(f"latency on new graphs, with {CALLERS} concurrent callers", "serving"),
    "embedding-rowwise": _tables("row-wise Adagrad", "rowwise_cases"),
    "embedding-sgd": _tables("SGD", "sgd_cases"),
    "embedding-adagrad": _tables("Adagrad", "adagrad_cases"),
}


def families_on(inputs: Inputs) -> list[str]:
    return [name for name, family in FAMILIES.items() if family.inputs == inputs]

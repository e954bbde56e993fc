import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy.typing as npt

# Arrays come as `object`: NumPy arrays or DLPack capsules, or None where they are optional.
# A context is a thread count, or on a GPU `(DeviceMemory, stream, deterministic, flag)`.

class Reduce(enum.Enum):
    sum = 0
    mean = 1
    min = 2
    max = 3
    gcn = 4

class Statistic(enum.Enum):
    sum = 0
    mean = 1
    min = 2
    max = 3
    var = 4
    std = 5

class Score(enum.Enum):
    none = 0
    gat = 1
    gatv2 = 2
    dot = 3

class CudaPath(enum.Enum):
    rows = 0
    cusparse = 1
    tiles = 2
    sorted = 3
    sort_free = 4
    compiled = 5
    auto = 6

class DeviceMemory: ...

class Graph:
    @staticmethod
    def from_edges(edge_index: object, num_src: int, num_dst: int, context: object, /) -> Graph: ...
    @staticmethod
    def from_csr(indptr: object, indices: object, num_src: int, context: object, /) -> Graph: ...
    @property
    def num_src(self) -> int: ...
    @property
    def num_dst(self) -> int: ...
    @property
    def num_edges(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def cuda_index(self) -> int | None: ...
    def reversed(self) -> Graph: ...
    def with_self_loops(self, context: object, /) -> Graph: ...
    def prefix(self, num_edges: int, num_src: int, num_dst: int, context: object, /) -> Graph: ...
    def copy_edges(self, edge_index: object, context: object, /) -> None: ...
    def stats(self, context: object, /) -> dict[str, Any]: ...

class Hold: ...

def add_graph(number: int, graph: Graph, /) -> Hold: ...
def hold_graph(number: int, /) -> Hold: ...
def find_graph(number: int, /) -> Graph | None: ...

LIGHT_DEGREE: int
GPU_LIGHT_DEGREE: int
MEDIUM_DEGREE: int
FINGERPRINT_COLUMNS: int
MAX_TABLE_ROWS: int
MAX_TABLE_DIM: int

class Ordering(enum.Enum):
    identity = 0
    degree = 1
    rcm = 2
    community = 3
    auto = 4

class Locality:
    core_rows: int
    shared_rows: int
    core_misses: float
    shared_misses: float
    first_reads: float

def order_nodes(graph: Graph, method: Ordering, order: object, context: object, /) -> Ordering: ...
def measure_locality(graph: Graph, context: object, /) -> Locality: ...
def copy_undirected(graph: Graph, indptr: object, indices: object, context: object, /) -> None: ...
def num_threads() -> int: ...
def set_num_threads(threads: int, /) -> None: ...
def is_amd() -> bool: ...
def has_openmp() -> bool: ...
def backends() -> list[str]: ...
def backend() -> str: ...
def set_backend(name: str, /) -> None: ...
def device_memory(
    index: int, allocate: Callable[[int], int], release: Callable[[int], object], /
) -> DeviceMemory: ...
def register_cuda_backend(address: int, /) -> tuple[int, str]: ...
def fingerprint(indices: object, words: int, compares: bool, context: object, /) -> None: ...
def spoil_if_stale(result: object, context: object, /) -> None: ...

class CompiledMessage:
    def __init__(
        self, image: bytes, lanes: int, state: int, totals: int, shared: int, context: object, /
    ) -> None: ...
    def run(self, graph: Graph, arrays: Sequence[object], context: object, /) -> None: ...

def search_on_device(*arrays_options_and_context: object) -> None: ...
def farthest_on_device(
    x: object, starts: object, places: object, chosen: object, context: object, /
) -> None: ...
def prefer_cuda_path(path: CudaPath, /) -> CudaPath: ...
def cuda_path_runs(path: CudaPath, /) -> int: ...
def empty_numpy(shape: Sequence[int], dtype: str, /) -> npt.NDArray[Any]: ...
def empty_dlpack(shape: Sequence[int], dtype: str, /) -> Any: ...
def may_overlap(a: object, b: object, /) -> bool: ...
def physical_memory() -> int: ...
def empty_pool() -> None: ...
def set_pool_limit(nbytes: int, /) -> None: ...
def pool_stats() -> dict[str, int]: ...
def aggregate(
    graph: Graph,
    reduce: Reduce,
    transposed: bool,
    x: object,
    weight: object,
    out: object,
    winner: object,
    context: object,
    /,
) -> None: ...
def quantize(x: object, values: object, scales: object, context: object, /) -> None: ...
def aggregate_quantized(
    graph: Graph,
    reduce: Reduce,
    values: object,
    scales: object,
    weight: object,
    out: object,
    context: object,
    /,
) -> None: ...
def aggregate_linear(
    graph: Graph,
    reduce: Reduce,
    transposed: bool,
    x: object,
    edge_weight: object,
    weight: object,
    bias: object,
    out: object,
    aggregated: object,
    context: object,
    /,
) -> None: ...
def spgemm(
    a: tuple[object, object, object, int],
    b: tuple[object, object, object, int],
    max_entries: int,
    context: object,
    /,
) -> tuple[Any, Any, Any, bool]: ...
def extremum_backward(
    graph: Graph,
    grad_out: object,
    winner: object,
    weight: object,
    x: object,
    grad_x: object,
    grad_weight: object,
    context: object,
    /,
) -> None: ...
def statistics(
    graph: Graph,
    statistics: Sequence[Statistic],
    x: object,
    weight: object,
    out: object,
    moments: object,
    winners: object,
    context: object,
    /,
) -> None: ...
def aggregate_relu(
    graph: Graph,
    x: object,
    edge_feat: object,
    edge_projection: object,
    out: object,
    context: object,
    /,
) -> None: ...

# The three inputs, the output's gradient, the inputs' gradients, and the context.
def aggregate_relu_backward(graph: Graph, /, *arguments: object) -> None: ...
def edge_dot(
    graph: Graph, mean: bool, x_src: object, x_dst: object, out: object, context: object, /
) -> None: ...
def attention(
    graph: Graph,
    options: tuple[Any, ...],
    inputs: Sequence[object],
    outputs: Sequence[object],
    context: object,
    /,
) -> None: ...
def attention_backward(
    graph: Graph,
    options: tuple[Any, ...],
    inputs: Sequence[object],
    outputs: Sequence[object],
    grad_outputs: Sequence[object],
    grad_inputs: Sequence[object],
    context: object,
    /,
) -> None: ...
def multiply(
    tall: object,
    small: object,
    start: object,
    out: object,
    is_transposed: bool,
    rectifies: bool,
    skips_zeros: bool,
    context: object,
    /,
) -> None: ...
def multiply_transposed(
    left: object, right: object, out: object, skips_zeros: bool, context: object, /
) -> None: ...
def multiply_groups(
    x: object, weights: object, y: object, sizes: object, result: int, context: object, /
) -> None: ...
def dropout(x: object, chance: float, seed: object, out: object, context: object, /) -> None: ...
def sample_neighbors(
    relations: Sequence[object],
    seeds: Sequence[object],
    seed_times: object,
    replace: bool,
    disjoint: bool,
    takes_last: bool,
    seed: int,
    context: object,
    /,
) -> tuple[list[Any], list[Any]]: ...
def adjacency_of(graph: Graph, context: object, /) -> tuple[Any, Any, Any]: ...
def walk_randomly(
    offsets: object,
    neighbors: object,
    starts: object,
    p: float,
    q: float,
    seed: int,
    nodes: object,
    edges: object,
    context: object,
    /,
) -> None: ...
def sample_non_edges(
    edges: object, num_src: int, num_dst: int, pairs: int, count: int, seed: int, context: object, /
) -> Any: ...
def search_neighbors(
    x: object,
    x_starts: object,
    y: object,
    y_starts: object,
    most: int,
    radius: float,
    skips_self: bool,
    max_bytes: int,
    context: object,
    /,
) -> Any: ...
def sample_farthest(
    x: object, starts: object, chosen_starts: object, chosen: object, context: object, /
) -> None: ...
def gather_probe(graph: Graph, table: object, ahead: int, context: object, /) -> int: ...

MESSAGE_FUNCTIONS: list[str]

class MessageProgram:
    def __init__(
        self,
        arrays: Sequence[Sequence[int]],
        inputs: int,
        outputs: int,
        instructions: Sequence[Sequence[int]],
        tile: int,
        /,
    ) -> None: ...
    def run(
        self, graph: Graph, is_double: bool, arrays: Sequence[object], context: object, /
    ) -> None: ...

class Pooling(enum.Enum):
    sum = 0
    mean = 1
    none = 2

class Optimizer(enum.Enum):
    sgd = 0
    adagrad = 1
    rowwise_adagrad = 2
    adam = 3
    partial_rowwise_adam = 4
    lamb = 5
    partial_rowwise_lamb = 6

class StateKind(enum.Enum):
    none = 0
    row = 1
    element = 2

class UpdateOptions:
    optimizer: Optimizer
    learning_rate: float
    eps: float
    beta1: float
    beta2: float
    step: int
    l2_decay: float
    weight_decay: float
    max_gradient: float
    max_norm: float
    frozen_row: int
    stochastic_rounding: bool
    rounding_seed: int
    skips_zero_rows: bool
    ascends: bool

class Batch:
    @staticmethod
    def prepare(
        tables: Sequence[tuple[int, int]],
        feature_tables: Sequence[int],
        pooling: Pooling,
        ids: object,
        offsets: object,
        batch_sizes: Sequence[Sequence[int]],
        repairs: bool,
        num_repaired: object,
        context: object,
        /,
    ) -> Batch: ...
    @property
    def num_ids(self) -> int: ...
    @property
    def out_size(self) -> int: ...

def state_kinds(optimizer: Optimizer, /) -> tuple[StateKind, StateKind]: ...
def lookup(
    batch: Batch,
    weights: object,
    sample_weights: object,
    out: object,
    precedes_update: bool,
    context: object,
    /,
) -> None: ...
def sample_weight_gradient(
    batch: Batch, weights: object, grad_out: object, wanted: object, out: object, context: object, /
) -> None: ...
def update(
    batch: Batch,
    options: UpdateOptions,
    weights: object,
    first_state: object,
    second_state: object,
    grad_out: object,
    sample_weights: object,
    owners: object,
    steps: object,
    seed: object,
    context: object,
    /,
) -> None: ...
def update_tables(tables: Sequence[tuple[object, ...]], context: object, /) -> None: ...
def number_distinct(ids: object, distinct: object, places: object, /) -> int: ...

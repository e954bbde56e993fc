"""Formats whose lines are not a table's rows: adjacency lists, Matrix Market, METIS and DIMACS."""

import io
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowfold.io.data import GraphData
from rowfold.io.errors import LISTED_ONCE, Locate, refuse, shown
from rowfold.io.limits import check_node_count
from rowfold.io.options import Options
from rowfold.io.tables.ids import number_ids
from rowfold.io.tables.layout import SPACE, split_line
from rowfold.io.tables.text import COMMENT, LONE_MARK, without_comments
from rowfold.io.tables.values import Cells, as_mask, in_pieces, matches, parse_numbers

_BANNER = re.compile(
    r"(?i)%+\s*MatrixMarket\s+matrix\s+coordinate\s+(real|double|integer|pattern|complex)"
    r"\s+(general|symmetric|skew-symmetric|hermitian)$"
)
_REAL = r"\s+-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_VALUES = {"pattern": "", "integer": r"\s+-?\d+", "complex": _REAL * 2}


class _Lines:
    """The trimmed lines of a text that are not comments, with their numbers."""

    def __init__(self, text: str, comment: str, keep_empty: bool = False) -> None:
        self.is_cut = not text.endswith("\n")
        text, self.comments = without_comments(text, comment)
        self.content = (text + "\n").encode()
        ends = np.flatnonzero(np.frombuffer(self.content, np.uint8) == ord("\n")) + 1
        buffers = pa.py_buffer(np.append(0, ends)), pa.py_buffer(self.content)
        self.cells = pc.ascii_trim_whitespace(pa.LargeStringArray.from_buffers(len(ends), *buffers))
        self.numbers = np.arange(1, len(self.cells) + 1)
        kept = as_mask(pc.greater(pc.binary_length(self.cells), 0))
        if keep_empty:
            kept[kept.argmax() : -1] = True
            kept[[line - 1 for line, _ in self.comments]] = False
        self.keep(kept)
        if len(self.cells) == 0:
            raise ValueError("the file is empty, or holds only comments")

    def keep(self, mask: NDArray[np.bool_]) -> None:
        self.cells, self.numbers = self.cells.filter(mask), self.numbers[mask]

    def at(self, index: int) -> str:
        return f"line {self.numbers[index]}"

    def take_sizes(self, start: str, lengths: Collection[int], what: str) -> list[int]:
        """The counts on the first line, after the pattern `start`. That line is dropped."""
        line, self.heading = self.cells[0].as_py(), self.at(0)
        found = re.fullmatch(rf"{start}([0-9]{{1,18}}(\s+[0-9]{{1,18}})*)", line)
        if not found or len(found[1].split()) not in lengths:
            raise ValueError(f"{self.heading}: expected {what}, got {shown(line)}")
        self.end, self.cells, self.numbers = self.at(-1), self.cells[1:], self.numbers[1:]
        return [int(word) for word in found[1].split()]

    def require(self, pattern: str, what: str) -> None:
        wrong = ~matches(self.cells, f"^({pattern})$")
        is_cut = self.is_cut and not wrong[:-1].any()
        cause = "; the file seems to be cut off" if is_cut else ""
        refuse(wrong, self.cells, self.at, f"expected {what}, got {{}}{cause}")

    def check_count(self, found: int, declared: int, what: str) -> None:
        if found != declared:
            cause = "seems to be cut off here" if found < declared else "is too long"
            raise ValueError(
                f"{self.end}: the file {cause}: {self.heading} declares {declared:,} {what}, "
                f"but there are {found:,}"
            )

    def words(self, separator: str = SPACE) -> tuple[Cells, NDArray[Any]]:
        """Every word in the text, and the index of the line that each is on."""

        def split(lines: Cells) -> Cells:
            if separator == SPACE and b'"' not in self.content:
                return pc.ascii_split_whitespace(lines)
            rows = [split_line(line, separator) for line in lines.to_pylist()]
            return pa.array(rows, pa.list_(pa.string()))

        lists = pa.chunked_array(in_pieces(split, self.cells))
        words = pc.list_flatten(lists).cast(pa.string())
        rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists))
        filled = as_mask(pc.greater(pc.binary_length(words), 0))
        return (words, rows) if filled.all() else (words.filter(filled), rows[filled])


def read_adjacency_list(text: str, options: Options, notes: list[str]) -> GraphData:
    """Each line is a source, and then its targets, if it has any."""
    lines = _Lines(text, LONE_MARK if options.text_ids else COMMENT)
    if options.separator is None:
        marked = matches(lines.cells, r"(^|\s)\d+(,\d|[,:;](\s|$))")
        refuse(marked, lines.cells, lines.at, "expected ids between spaces; pass --separator")
    words, rows = lines.words(options.separator or SPACE)
    if len(words) == 0:
        raise ValueError("the file holds only separators")
    ids, codes = number_ids([words], lambda i: lines.at(rows[i]), options.text_ids, notes)
    is_source = np.diff(rows, prepend=-1) > 0
    sources = codes[is_source][np.cumsum(is_source) - 1]
    return GraphData(np.stack([sources[~is_source], codes[~is_source]]), len(ids), ids=ids)


def read_matrix_market(text: str, options: Options, notes: list[str]) -> GraphData:
    """Rows are targets, as in `Graph.from_scipy`. A symmetric matrix's other half is added."""
    from scipy.io import mmread

    lines = _Lines(text, COMMENT)
    line, banner = next((c for c in lines.comments if "matrixmarket" in c[1].lower()), (1, ""))
    if not (found := _BANNER.match(banner)):
        raise ValueError(
            f"line {line}: expected '%%MatrixMarket matrix coordinate FIELD SYMMETRY'"
            + (f", got {banner[:80]!r}" if banner else "; for an edge list, give --format")
        )
    field, symmetry = found[1].lower(), found[2].lower()
    if field == "complex" and options.weighted:
        raise ValueError(f"line {line}: complex values cannot be weights; pass --no-weights")
    targets, sources, count = lines.take_sizes("", [3], "the counts of rows, columns and entries")
    check_node_count(nodes := max(sources, targets))
    if symmetry != "general" and sources != targets:
        raise ValueError(
            f"{lines.heading}: a {symmetry} matrix is square, not {targets} x {sources}"
        )
    # SciPy reads a number as far as it can, and ignores the rest of the line.
    lines.require(r"\d+\s+\d+" + _VALUES.get(field, _REAL), f"a {field} entry")
    lines.check_count(len(lines.cells), count, "entries")
    banner = f"%%MatrixMarket matrix coordinate {field} general"
    try:
        matrix = mmread(io.BytesIO(banner.encode() + lines.content))
    except (ValueError, OverflowError) as error:
        raise ValueError(str(error).lower()) from None
    weights = None
    if field != "pattern" and options.weighted:
        weights = parse_numbers(pa.array(matrix.data), lines.at, "the weight", ".", None)
    edge_index = np.stack([matrix.col, matrix.row]).astype(np.int32, copy=False)
    sides = None if sources == targets else (sources, targets)
    data = GraphData(edge_index, nodes, edge_weight=weights, ids=1, sides=sides)
    if symmetry == "general":
        return data
    crossing = matrix.row != matrix.col
    if (matrix.row < matrix.col).any():
        problem = f"a {symmetry} matrix stores one half, but this entry's mirror image is there too"
        refuse(crossing & data.has_reverse(), lines.cells, lines.at, problem)
    data = data.with_reverses(crossing)
    if symmetry == "skew-symmetric" and data.edge_weight is not None:
        data.edge_weight[count:] *= -1
    return data


def read_metis(text: str, options: Options, notes: list[str]) -> GraphData:
    """After `nodes edges [fmt [ncon]]`, a line for each node, empty if it has no neighbours."""
    lines = _Lines(text, COMMENT, keep_empty=True)
    sizes = lines.take_sizes("", [2, 3, 4], "METIS's counts of nodes and edges")
    nodes, edges, format, node_weights = [*sizes, 0, 0][:4]
    check_node_count(nodes)
    if not re.fullmatch("[01]{3}", flags := f"{format:03}"):
        raise ValueError(
            f"{lines.heading}: METIS's format must be three binary digits, got {flags}"
        )
    leading, step = int(flags[0]) + int(flags[1]) * max(node_weights, 1), 1 + int(flags[2])
    if leading:
        notes.append("the nodes' sizes and weights were not used")
    words, rows = lines.words()

    def at(word: int) -> str:
        return lines.at(rows[word])

    problem = f"more lines than the {nodes:,} nodes that {lines.heading} declares (an empty line is"
    refuse(rows >= nodes, words, at, problem + " a node); if this is not METIS, give its --format")
    widths = np.bincount(rows, minlength=min(nodes, len(lines.cells)))
    problem = (
        f"format {flags} asks for {leading} numbers about the node and {step} for each neighbour"
    )
    refuse((widths < leading) | ((widths - leading) % step != 0), widths, lines.at, problem)
    places = np.arange(len(rows)) - (np.cumsum(widths) - widths)[rows] - leading
    chosen = np.flatnonzero((places >= 0) & (places % step == 0))
    # Editors drop empty lines from a file's end, so it is the edges that tell if it is whole.
    lines.check_count(len(chosen), 2 * edges, "neighbours (two for each edge)")
    rows = rows[chosen]
    edge_index = np.stack([rows.astype(np.int32), _nodes(words.take(chosen), at, nodes)])
    weights = _weights(words.take(chosen + 1), at, options) if step == 2 else None
    data = GraphData(edge_index, nodes, edge_weight=weights, ids=1)
    problem = "node {} does not list this line's node back (an empty line is a node)"
    refuse(~data.has_reverse(), edge_index[1] + 1, at, problem)
    return data


def read_dimacs(text: str, options: Options, notes: list[str]) -> GraphData:
    """After `p problem nodes edges`, arcs `a from to [weight]` or edges `e from to [weight]`."""
    lines = _Lines(text, "[c#%]")
    nodes, count = lines.take_sizes(r"p\s+\S+\s+", [2], "'p PROBLEM NODES EDGES'")
    check_node_count(nodes)
    lines.keep(~matches(lines.cells, r"^n\s"))
    first = lines.cells[0].as_py().split() if len(lines.cells) else []
    width = max(len(first), 3)
    lines.require(
        r"[ae]" + r"\s+\S+" * min(width - 1, 9), f"a, e or n, and an edge of {width} cells"
    )
    lines.check_count(len(lines.cells), count, "edges")
    if first[:1] == ["e"]:
        notes.append(LISTED_ONCE)
    if width > 4:
        notes.append("each edge has several numbers, so none was taken as its weight")
    words, starts = lines.words()[0], np.arange(count) * width
    edge_index = np.stack([_nodes(words.take(starts + i), lines.at, nodes) for i in (1, 2)])
    weights = _weights(words.take(starts + 3), lines.at, options) if width == 4 else None
    return GraphData(edge_index, nodes, edge_weight=weights, ids=1)


def _nodes(cells: Cells, at: Locate, count: int) -> NDArray[np.int32]:
    """Nodes that the file numbers from 1."""

    def convert(part: Cells) -> Any:
        is_whole = pc.and_(pc.ascii_is_decimal(part), pc.less(pc.binary_length(part), 19))
        numbers = np.zeros(len(part), np.int64)
        numbers[as_mask(is_whole)] = part.filter(is_whole).cast(pa.int64()).to_numpy()
        return numbers

    numbers = np.concatenate(in_pieces(convert, cells))
    refuse((numbers < 1) | (numbers > count), cells, at, f"node {{}} is not from 1 to {count}")
    return np.asarray(numbers - 1, np.int32)


def _weights(cells: Cells, at: Locate, options: Options) -> NDArray[np.float32] | None:
    if not options.weighted:
        return None
    weights = parse_numbers(cells, at, "the weight", options.decimal, SPACE)
    refuse(np.isnan(weights), cells, at, "the weight must be a number, got {}")
    return weights

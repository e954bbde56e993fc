"""Edge lists, whose nodes are the ids that occur in them."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rowfold.io.data import GraphData, text_array
from rowfold.io.edges import columns, lookalikes
from rowfold.io.errors import LISTED_ONCE, refuse
from rowfold.io.limits import check_node_count
from rowfold.io.options import Options
from rowfold.io.tables.delimited import read_delimited
from rowfold.io.tables.ids import number_ids
from rowfold.io.tables.table import Table
from rowfold.io.tables.text import COMMENT, LONE_MARK
from rowfold.io.tables.values import matches, parse_numbers

_KONECT_KIND = re.compile(r"%\s*(sym|asym|bip)\b")
_KONECT_COUNTS = re.compile(r"%\s*(?P<edges>\d{1,18})(?:\s+(\d{1,18})\s+(\d{1,18}))?$")
_SNAP_COUNTS = re.compile(r"(?i)#\s*Nodes:\s*(\d{1,18})[,\s]+Edges:\s*(?P<edges>\d{1,18})[,;\s]*$")
# NetworkX ends each line with a dictionary, which gives way to its weight or else to nothing.
_NETWORKX_WEIGHT = re.compile(r"(?m)\{(?:'.*, )?'weight': (?:np\.\w+\()?([^,)}\n]+).*\}$")
_NETWORKX_REST = re.compile(r"(?m)[ \t,;|]\{(?:'.*)?\}$")
_UNIX_TIME = r"^[1-9](\d{8,9}|\d{12})$"  # In seconds or milliseconds.


def read_edge_list(text: str, options: Options, notes: list[str]) -> GraphData:
    if "}" in text:
        has_data = re.match(r".*\{('.*)?\}(\n|$)", text)  # Then the first line is an edge.
        options = replace(options, header=False) if has_data and not options.header else options
        text = _NETWORKX_REST.sub("", _NETWORKX_WEIGHT.sub(r"\1", text))
    is_header = partial(columns.has_usual_names, options=options)
    comment = LONE_MARK if options.text_ids else COMMENT
    table = read_delimited(text, options.separator, comment, is_header, notes)
    if options.header is not None:
        table = table.with_header(notes) if options.header else replace(table, names=None)
    elif table.names is None and columns.has_header(table, options):
        table = table.with_header(notes)
    if options.header is not False and options.source is None and len(table):
        lookalikes.refuse_other_layouts(table)
    return edges_of(table, options, notes)


def edges_of(table: Table, options: Options, notes: list[str]) -> GraphData:
    if len(table) == 0:
        raise ValueError(f"{table.heading}: there are names for columns, but no edges")
    source, target, weight = columns.choose_columns(table, options, notes)
    ends = source, target
    ids, codes = number_ids([table.columns[i] for i in ends], table.at, options.text_ids, notes)
    data = GraphData(codes.reshape(2, -1), len(ids), ids=ids)
    if data.has_names and table.separator is not None and not options.text_ids:
        lookalikes.refuse_odd_names(table, ends, data, options.header)
    if options.bipartite:
        data = _with_kinds(data, [table.names[i] for i in ends] if table.names else [])
    elif options.bipartite is None and columns.may_be_two_kinds(table, ends, data):
        raise ValueError(
            f"{table.heading}: {table.title(source)} and {table.title(target)} share numbers. "
            "Pass --bipartite if they are two kinds of node, or --no-bipartite if they are one"
        )
    if weight is not None:
        data = replace(data, edge_weight=_weights(table, weight, options, notes))
    if table.names and any("Undirected" in table.sample[i] for i in table.named(["type"])):
        notes.append(LISTED_ONCE)  # As Gephi says it.
    return _with_declarations(table, data, options, notes)


def _with_kinds(data: GraphData, kinds: list[str]) -> GraphData:
    """The sources and then the targets as nodes of their own, with ids like movieId:7."""
    kinds = kinds if len(set(kinds)) == 2 else ["source", "target"]
    names: list[str] = []
    edge_index = data.edge_index.copy()
    for kind, nodes in zip(kinds, edge_index, strict=True):
        used = np.bincount(nodes, minlength=data.num_nodes) > 0
        nodes[:] = (np.cumsum(used) - 1 + len(names))[nodes]
        names += [f"{kind}:{name}" for name in data.node_ids[used].tolist()]
    return GraphData(edge_index, len(names), ids=text_array(names))


def _weights(table: Table, column: int, options: Options, notes: list[str]) -> NDArray[np.float32]:
    cells, hint = table.columns[column], "; if the column is not the weight, pass --no-weights"
    if table.names is None and options.weight is None:
        if options.source is None:
            hint += f", or if it holds the targets, --source 1 --target {column + 1}"
        if all(re.match(_UNIX_TIME, cell) for cell in table.sample[column]):
            notes.append(f"column {column + 1} was read as weights, but looks like times{hint}")
        elif table.separator == "," and column + 1 in table.filled:
            after = table.columns[column + 1]
            if matches(cells, r"^[-+]?\d+$").all() and matches(after, r"^\d*$").all():
                problem = (
                    f"{{}} could be a weight's decimals; if it is not, pass --weight {column + 1}"
                )
                refuse(~matches(after, f"^$|{_UNIX_TIME}"), after, table.at, problem)
    weights = parse_numbers(cells, table.at, "the weight", options.decimal, table.separator, hint)
    refuse(np.isnan(weights), cells, table.at, f"the weight is missing{hint}")
    return weights


def _with_declarations(
    table: Table, data: GraphData, options: Options, notes: list[str]
) -> GraphData:
    """Hold the file to what SNAP's or KONECT's comments at its top declare."""
    kind, sizes = None, (0, 0)
    for line, comment in table.comments:
        if table.lines is not None and line > table.lines[0]:
            break
        if found := _KONECT_KIND.match(comment):
            kind = found[1]
        elif found := (kind and _KONECT_COUNTS.match(comment)) or _SNAP_COUNTS.match(comment):
            counts = (
                f"line {line} declares {int(found['edges']):,} edges, but there are {len(table):,}"
            )
            if len(table) < int(found["edges"]):
                raise ValueError(
                    f"{table.at(len(table) - 1)}: the file seems to be cut off here: {counts} "
                    "(delete that comment to read a part of a graph)"
                )
            if len(table) > int(found["edges"]):  # Some count an undirected edge once.
                notes.append(counts)
            if found.re is _KONECT_COUNTS:
                sizes = int(found[2] or 0), int(found[3] or 0)
            elif int(found[1]) != data.num_nodes:
                notes.append(f"line {line} declares {found[1]} nodes; {data.num_nodes} have edges")
    if kind == "sym":
        notes.append(LISTED_ONCE)
    if kind != "bip" or options.bipartite is not None:
        return data
    # KONECT numbers each side from 1, so the same id in both columns is two nodes.
    if data.has_names or data.node_ids[0] < 1:
        row = int((data.edge_index == 0).any(axis=0).argmax())
        raise ValueError(f"{table.at(row)}: a bipartite KONECT file's ids must be numbers from 1")
    ends = data.node_ids[data.edge_index]
    sources, targets = (max(int(ids.max()), size) for ids, size in zip(ends, sizes, strict=True))
    check_node_count(count := max(sources, targets))
    edge_index = (ends - 1).astype(np.int32)
    return replace(data, edge_index=edge_index, num_nodes=count, ids=1, sides=(sources, targets))

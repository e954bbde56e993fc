"""Whether an edge list has a header, and which columns hold the sources, targets and weights.

Each is decided from evidence in the file. Where two readings remain, an error names the option.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowfold.io.data import GraphData
from rowfold.io.edges import names
from rowfold.io.errors import shown
from rowfold.io.options import Options
from rowfold.io.tables.ids import number_ids
from rowfold.io.tables.layout import SPACE
from rowfold.io.tables.table import TELLING_ROWS, Table, is_counting, is_numbering, plain_name
from rowfold.io.tables.values import Cells, as_strings, is_number, is_word

_COMPARED_ROWS = 50_000  # Enough for any pattern to show, in a small share of the time to read.
_LIKE_SETS = 0.75  # Of the ids in either column of a graph with one kind of node, those in both.


def has_usual_names(row: list[str], options: Options) -> bool:
    given = [options.source, options.target]
    if all(isinstance(name, str) and not name.isdecimal() for name in given):
        return {plain_name(str(name)) for name in given} <= set(map(plain_name, row))
    return bool(names.pairs(row, names.MIXED))


def has_header(table: Table, options: Options) -> bool:
    """Whether the first row of a text table names its columns."""
    row = table.first_row
    names_an_index = not row[0] and any(table.sample[0]) and len(row) > 2
    if has_usual_names(row, options) or (names_an_index and is_counting(row[1:])):
        return True
    if len(row) > 1 and is_counting(row):
        verdict = _numbers_the_columns(table)
    elif any(map(is_number, row)) or not any(is_word(row[i]) for i in table.filled[:2]):
        verdict = False
    else:
        verdict = names_an_index or _names_the_columns(table)
    if verdict is None:
        raise ValueError(
            f"{table.heading}: {shown(' '.join(row))} could be a header or an edge; "
            "pass --header or --no-header"
        )
    return verdict


def _names_the_columns(table: Table) -> bool | None:
    """Whether a first row of words is a header, or an edge; None if it could be either."""
    row, (top, *below) = table.first_row, table.sample[table.filled[0]]
    is_named = bool(names.occasional_pairs(row)) or sum(map(names.is_key, row)) > 1
    if below and all(map(is_number, below)):
        return True
    if re.search(r"\d", top) and re.sub(r"\d+", "0", top) in {
        re.sub(r"\d+", "0", c) for c in below
    }:
        return False  # As n1 is like n3.
    if table.comes_again([row[i] for i in table.filled[:2]]).any():
        return None if is_named else False
    return is_named or table.has_word_above_numbers() or (None if below else False)


def _numbers_the_columns(table: Table) -> bool | None:
    """The same for a first row of 0,1, which is what pandas calls columns that have no names."""
    if len(table) == 1 or table.comments:
        return False
    if any(all(cell and not cell.isdecimal() for cell in cells[1:]) for cells in table.sample):
        return True  # Words or fractions stand below it.
    ids, codes = number_ids(table.columns[:2], table.at, False, [])
    sources, targets = codes.reshape(2, -1)
    # In only one reading has every node as many edges in as out, as in an undirected graph or a
    # ring. Without their first, a few edges may have that by chance.
    for skipped in (0, 1) if len(table) > TELLING_ROWS else (0,):
        if np.array_equal(np.sort(sources[skipped:]), np.sort(targets[skipped:])):
            return bool(skipped)
    is_apart = ids.dtype.kind == "i" and min(sources[1:].min(), targets[1:].min()) > 1
    if is_apart and len(ids) > TELLING_ROWS and ids[2] > 2:
        return True
    return False if table.separator == SPACE else None  # pandas writes spaces only if told to.


def choose_columns(table: Table, options: Options, notes: list[str]) -> tuple[int, int, int | None]:
    """The indices of the sources, the targets and, if there are any, the weights."""
    if len(table.filled) < 2:
        raise ValueError(
            f"{table.heading}: an edge needs a source and a target, but there is one column; "
            "if the separator is unusual, give it with --separator"
        )
    weight = None if options.weight is None else table.find(options.weight, "--weight")
    free = table.unindexed
    # A DataFrame's numbers for its columns say nothing about them.
    is_unnamed = table.names is None or is_counting([table.names[i] for i in free])
    if options.source is not None and options.target is not None:
        ends = table.find(options.source, "--source"), table.find(options.target, "--target")
    elif is_unnamed and len(free) > 2 and weight not in free[:3]:
        ends = _ends_by_content(table, free, options, notes)
    elif is_unnamed and len(free) > 1:
        ends = free[0], free[1]
    else:
        ends = _ends_by_name(table, [i for i in free if i != weight], notes)
    if len({*ends, weight}) < 3:
        raise ValueError("the source, the target and the weight must be different columns")
    others = [column for column in free if column not in ends]
    if weight is None and options.weighted:
        by_place = others[:1] if set(ends) == set(free[:2]) else []
        weight = next(iter(by_place if is_unnamed else _weights_by_name(table, others)), None)
    if unused := [column for column in others if column != weight]:
        notes.append(f"columns that were not used: {table.title(*unused)}")
    return *ends, weight


def _weights_by_name(table: Table, others: list[int]) -> list[int]:
    alike = [
        i for i in table.named(names.LIKE_WEIGHTS, others) if any(map(is_number, table.sample[i]))
    ]
    if len(found := table.named(names.WEIGHTS, others) or alike) > 1:
        raise table.undecided(found, "be the weight", "--weight or --no-weights")
    return found


def _ends_by_name(table: Table, free: list[int], notes: list[str]) -> tuple[int, int]:
    header = table.names or []
    if len(pairs := names.pairs(header, names.USUAL) or names.pairs(header, names.MIXED)) == 1:
        return pairs[0]
    # An id or a w is one end only if there is nothing else, as in id,friend and v,w.
    ruled_out = {*names.WEIGHTS, *names.LIKE_WEIGHTS, *names.NEVER_ENDS, "id"}
    ruled_out -= {"id", "w"} if len(free) == 2 else set()
    keys = [i for i in free if names.is_key(header[i]) and table.plain_names[i] != "edgeid"]
    free = [i for i in free if table.plain_names[i] not in ruled_out]
    pairs = pairs or names.occasional_pairs(header)
    if not pairs and 2 in (len(free), len(keys)):
        left, right = free if len(free) == 2 else keys
        is_turned = any(
            names.pairs(p, names.MIXED) for p in ([header[right], "to"], ["from", header[left]])
        )
        pairs = [(right, left) if is_turned else (left, right)]
    # Times called start and end, beside two columns with unknown names, are not the edge's ends.
    elif len(pairs) != 1 or (len(free) > 3 and min(pairs[0]) > free[1]):
        raise ValueError(
            f"{table.heading}: cannot tell the sources and targets among the columns "
            f"{table.title(*table.filled)}; name them with --source and --target"
        )
    notes.append(f"edges run from {table.title(pairs[0][0])} to {table.title(pairs[0][1])}")
    return pairs[0]


def _ends_by_content(
    table: Table, free: list[int], options: Options, notes: list[str]
) -> tuple[int, int]:
    """The first two columns, unless the first numbers the rows or the second is a relation."""
    first, second, third = free[:3]
    if any(is_number(cell) and not cell.isdecimal() for cell in table.sample[third]):
        return first, second
    one, two, three = (pc.unique(as_strings(table.columns[i][:_COMPARED_ROWS])) for i in free[:3])
    is_name = {i: any(map(is_word, table.sample[i])) for i in free[:3]}
    usual, is_telling = _overlap(one, two), len(table) >= TELLING_ROWS or is_name[third]
    cells = table.sample[first]
    counts = is_numbering(cells) and len(cells) > 1
    # A DataFrame keeps its rows' numbers when some are dropped, or all are shuffled.
    never_repeat = len(one) == min(len(table), _COMPARED_ROWS) > 1 and all(
        map(str.isdecimal, cells)
    )
    rise = never_repeat and cells == sorted(cells, key=int) and 2 * len(three) > len(two)
    is_index = (counts or rise) and (is_telling or (usual == 0 and len(cells) > 3))
    later = _overlap(two, three)
    is_index |= never_repeat and later > usual
    is_index |= is_telling and usual == 0 and later > 0.25  # As times would.
    is_index |= all(re.match(r"\d+[-/]\d+[-/]\d+", cell) for cell in cells)
    is_relation = is_name[second] > is_name[third] or (
        is_telling and _overlap(one, three) > 2 * usual
    )
    if is_index and is_name[second] == is_name[third]:
        ends, cause = (second, third), f"column {first + 1} seems to number or date the rows"
    elif is_relation and is_name[first] == is_name[third] and len(three) >= len(two):
        ends, cause = (first, third), f"column {second + 1} seems to hold a relation"
    else:
        return first, second
    weight = "".join(f" --weight {i + 1}" for i in free[3:4] if is_number(table.sample[i][0]))
    if weight or not (is_name[third] and options.weighted):  # Names cannot be weights.
        raise ValueError(
            f"{table.heading}: {cause}: if so, pass --source {ends[0] + 1} --target {third + 1}"
            f"{weight}; or else --source {first + 1} --target {second + 1}"
        )
    notes.append(f"{cause}, so edges run from column {ends[0] + 1} to {third + 1}")
    return ends


def _overlap(one: Cells, other: Cells) -> float:
    """The share of two columns' different values that both have."""
    both = int(pc.sum(pc.is_in(one, other)).as_py())
    return both / (len(one) + len(other) - both)


def may_be_two_kinds(table: Table, ends: tuple[int, int], data: GraphData) -> bool:
    """Whether the header suggests that a number in both columns is two nodes, as user and film."""
    if table.names is None or data.has_names:
        return False
    if is_one_kind := names.are_one_kind([table.names[i] for i in ends]):
        return False
    overlap = _overlap(*(pc.unique(pa.array(nodes)) for nodes in data.edge_index))
    if is_one_kind is None:
        return 0 < overlap < _LIKE_SETS and len(table) >= TELLING_ROWS
    return overlap > 0 and not data.has_reverse().all()

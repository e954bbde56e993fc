"""Targets for text. An input's first bytes choose the options, and the rest is the file."""

import bz2
import csv
import gzip
import lzma
import re
import unicodedata

from readers.choices import Choices
from readers.oracle import edges_of, read_checked

_EDGE_OPTIONS = (
    {},
    {"header": True},
    {"header": False},
    {"text_ids": True},
    {"separator": ","},
    {"separator": "space"},
    {"separator": "-"},
    {"decimal": ","},
    {"weighted": False},
    {"both_directions": True},
    {"source": 2, "target": 1},
    {"source": "a", "target": "b", "weight": "c"},
    {"format": "adjlist"},
    {"format": "adjlist", "separator": ",", "text_ids": True},
)
_GRAPHS = (
    ("graph.csv", "0 1\n1 2\n"),
    ("graph.csv", "source,target\na,b\nb,c\n"),
    ("graph.gr", "p sp 3 1\na 1 2\n"),
    ("graph.gr", "p sp 0 0\n"),
)
_TABLE_OPTIONS = ({}, {"id_column": 2}, {"label_column": "b"}, {"decimal": ","}, {"text_ids": True})
_NUMBER = rb"(?:0|[1-9]\d{0,15})"


def edge_lists(data, folder):
    choices = Choices(data)
    options, content = choices.among(_EDGE_OPTIONS), choices.rest()
    (folder / "graph.txt").write_bytes(content)
    found = read_checked(folder / "graph.txt", **options)
    if found and not options and re.fullmatch(rb"(%b[ ,\t]%b\n)+" % (_NUMBER, _NUMBER), content):
        pairs = [list(map(int, re.findall(rb"\d+", line))) for line in content.splitlines()]
        assert edges_of(found) == pairs


def counted_formats(data, folder):
    choices = Choices(data)
    format, content = choices.among(("mtx", "metis", "dimacs")), choices.rest()
    (folder / "graph").write_bytes(content)
    found = read_checked(folder / "graph", format=format)
    if found is None or not re.fullmatch(rb"(%[ -~]*\n)?[ a0-9\np-s]*", content):
        return
    rows = [line.split() for line in content.decode().splitlines() if not line.startswith("%")]
    edges = (found.edge_index.T + 1).tolist()
    if format == "dimacs":
        assert edges == [[int(row[1]), int(row[2])] for row in rows if row[:1] == ["a"]]
    elif format == "mtx":
        stored = [[int(row[1]), int(row[0])] for row in list(filter(None, rows))[1:]]
        assert edges[: len(stored)] == stored
    elif len(rows[0]) == 2:
        assert edges == [[node, int(cell)] for node, row in enumerate(rows) if node for cell in row]


def node_tables(data, folder):
    choices = Choices(data)
    name, edges = choices.among(_GRAPHS)
    roles = choices.among((["features"], ["labels"], ["features", "labels"]))
    options = choices.among(_TABLE_OPTIONS) | dict.fromkeys(roles, folder / "nodes.csv")
    (folder / name).write_text(edges)
    (folder / "nodes.csv").write_bytes(choices.rest())
    if name == "graph.gr":
        options.pop("text_ids", None)
    read_checked(folder / name, **options)


def written_names(data, folder):
    """Whatever names a CSV writer is given come back, where the options leave nothing to guess."""
    choices = Choices(data)
    separator, quoting = choices.among(",;\t|"), choices.among((csv.QUOTE_MINIMAL, csv.QUOTE_ALL))
    names = choices.rest().decode(errors="ignore").split("\0")
    # Ids are trimmed, and a comment's mark is never the start of one.
    names = [unicodedata.normalize("NFC", name) for name in names if name.isprintable()]
    names = [name for name in names if name.strip() == name and name[:1] not in "#%/"]
    pairs = [list(pair) for pair in zip(names[::2], names[1::2], strict=False)]
    with open(folder / "graph.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([["source_id", "target_id"], *pairs])
    options = {"separator": separator, "header": True, "text_ids": True}
    found = read_checked(folder / "graph.csv", **options)
    assert found is None or edges_of(found) == pairs


_PLAIN = b"0 1\n1 2\n2 0\n"
_EDGE_LISTS = [
    _PLAIN,
    b"# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n10\t20\n20\t30\n",
    b"% bip unweighted\n% 2 2 3\n1 1 0.5 1300000000\n2 3 1e3 1300000001\n",
    b'A title\n\nsource,target,weight\n"a, b",c,1.5\nc,"d ""e""",2\nsource,target,weight\n',
    b"sep=;\n;u;v;cost\r\n0;7.0;1e+05;1.234,5\r\n1;8;9;0,5\r\n",
    b"1 2 {'weight': 3}\n2 3 {'weight': 4}  \n",
    b"protein1|protein2|score\nP1|P2|5 # a note\nP2|007|6\n",
    "from\tto\n\u00e9\t\u4e2d\n".encode("utf-16"),
    b"src,dst\nJos\xe9,Ann\n",
    *(compress(_PLAIN) for compress in (gzip.compress, bz2.compress, lzma.compress)),
]
_NODE_TABLES = [
    b"id,f,b,label,split\n0,1.5,2,cat,train\n1,2,3,dog,val\n2,0,1,NA,test\n5,1,1,cat,\n",
    b"0 0.5 1\n1 0.25 0\n2 1 1\n",
    b"name;x;class\na;true;1\nb;false;2\nc;1,5;-1\n",
    b",0,1,y\n1,3,4,0\n2,5,6,1\n3,7,8,1\n",
]
SEEDS = {
    "edge_lists": [
        *(b"\0" + content for content in _EDGE_LISTS),
        b"\x0ba,b,c\n1,2,3\n",
        b"\x0c1 2 3\n2\n3 1\n",
    ],
    "counted_formats": [
        b"\0%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 5\n2 1 1\n",
        b"\0%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
        b"\0%%MatrixMarket matrix coordinate integer skew-symmetric\n% a\n2 2 1\n2 1 -4\n",
        b"\x014 2\n2\n1 3\n2\n\n",
        b"\x01% a\n2 1 111 2\n1 5 6 2 0.5\n1 7 8 1 0.5\n",
        b"\x02p sp 3 2\na 1 2 7\na 2 3 9\n",
        b"\x02c a\np edge 2 1\nn 1 5\ne 1 2\n",
    ],
    "node_tables": [
        bytes([graph, 2, 0]) + table
        for graph, table in zip((0, 0, 1, 2), _NODE_TABLES, strict=True)
    ],
    "written_names": [b'\0\0a\0b, c\0"d"\0e;f\0\xc3\xa9\0001.0', b"\2\1one\0two words"],
}

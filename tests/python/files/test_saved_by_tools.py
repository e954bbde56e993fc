"""Files as pandas, NetworkX, R, Excel, Gephi and Neo4j save them: read right, or advised right."""

import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from graph_files import edges_of, read_fixture, save_fixture  # noqa: F401

RNG = np.random.default_rng(0)
ONE_WAY = np.unique(np.sort(RNG.integers(60, size=(300, 2)), axis=1), axis=0)
ONE_WAY = ONE_WAY[ONE_WAY[:, 0] < ONE_WAY[:, 1]]
BOTH_WAYS = np.unique(np.concatenate([ONE_WAY, ONE_WAY[:, ::-1]]), axis=0)
NAMES = np.array([f"{a}{b}" for a in ("Al", "Bo", "Cy", "Di", "Ed", "Jo") for b in "abcdefghij"])
GRAPHS = {
    "sorted": ONE_WAY,
    "shuffled": RNG.permutation(ONE_WAY),
    "both ways": BOTH_WAYS,
    "from 1": ONE_WAY + 1,
    "sparse ids": RNG.permutation(ONE_WAY) * 977 + 35,
    "names": NAMES[RNG.permutation(ONE_WAY)],
}


def frame(edges, columns=None):
    return pd.DataFrame(edges, columns=columns)


def lines(header, pattern):
    return lambda edges: (
        header
        + "".join(
            pattern.format(*edge, row=row) + "\n" for row, edge in enumerate(edges.tolist(), 1)
        )
    )


def networkx(delimiter, **data):
    def write(edges):
        graphs = (nx.DiGraph([(*edge, data)]) for edge in edges.tolist())
        return "".join(f"{line}\n" for g in graphs for line in nx.generate_edgelist(g, delimiter))

    return write


SETTLED = {
    "pandas": lambda e: frame(e, ["source", "target"]).to_csv(),
    "pandas, no names": lambda e: frame(e).to_csv(),
    "pandas, tabs": lambda e: frame(e, ["u", "v"]).to_csv(sep="\t"),
    "pandas, saved twice": lambda e: (
        frame(e, ["src", "dst"]).reset_index(names="Unnamed: 0").to_csv()
    ),
    "pandas, Parquet": lambda e: frame(e, ["src", "dst"]).to_parquet(),
    "NetworkX": networkx(" "),
    "NetworkX, commas": networkx(","),
    "NetworkX, attributes": networkx(",", colour="red", weight=np.float64(2), since=2020),
    "R's write.table": lines('"from" "to"\n', '"{row}" {} {}'),
    "R's write.table of a matrix": lines('"V1" "V2"\n', '"{row}" "{}" "{}"'),
    "R's write.table, unquoted": lines("from\tto\n", "{row}\t{}\t{}"),
    "R's write.csv": lines('"","V1","V2"\n', '"{row}",{},{}'),
    "R's write.csv2": lines('"";"from";"to";"weight"\n', '"{row}";{};{};0,5'),
    "Excel's Unicode text": lambda e: lines("From\tTo\r\n", "{}\t{}\r")(e).encode("utf-16"),
    "Gephi": lines("Source,Target,Type,Id,Label,timeset,Weight\n", "{},{},Directed,{row},,,1"),
    "Neo4j": lines("a.name,b.name\n", "{},{}"),
    "Neo4j, with a type": lines("n.id,type(r),m.id\n", "{},KNOWS,{}"),
    "Neo4j's shell": lines("id(a), id(b)\n", '"{}", "{}"'),
    "Neo4j's import": lines(":START_ID(User),:END_ID(User),:TYPE\n", "{},{},KNOWS"),
    "triples with a header": lines("head\trelation\ttail\n", "{}\t_hypernym\t{}"),
}
# With each, the options that the error has to offer, if there is one.
DOUBTFUL = {
    "pandas, no index": (lambda e: frame(e).to_csv(index=False), {"header": True}),
    "pandas, bare": (lambda e: frame(e).to_csv(index=False, header=False), {"header": False}),
    "pandas, no header": (lambda e: frame(e).to_csv(header=False), {"source": 2, "target": 3}),
    "pandas, filtered": (
        lambda e: frame(e).set_axis(np.arange(len(e)) * 3 + 2).to_csv(header=False),
        {"source": 2, "target": 3},
    ),
    "pandas, joined": (
        lambda e: pd.concat([frame(e[:150]), frame(e[150:])]).to_csv(header=False),
        {"source": 2, "target": 3},
    ),
    "triples": (lines("", "{}\t_hypernym\t{}"), {"source": 1, "target": 3}),
    "numbered relations": (lines("", "{} 3 {}"), {"source": 1, "target": 3}),
}


def pairs_of(data):
    return [list(edge[:2]) for edge in edges_of(data)]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("tool", SETTLED)
def test_the_edges_are_read(read, tool, graph):
    assert pairs_of(read(SETTLED[tool](GRAPHS[graph]))) == GRAPHS[graph].tolist()


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("tool", DOUBTFUL)
def test_the_edges_are_read_or_the_advice_reads_them(read, tool, graph):
    write, options = DOUBTFUL[tool]
    advice = ""
    try:
        data = read(content := write(GRAPHS[graph]))
    except ValueError as error:
        advice, data = str(error), read(content, **options)
    assert pairs_of(data) == GRAPHS[graph].tolist()
    for name, value in options.items() if advice else ():
        flag = f"--{name} {value}" if name != "header" else "--header" if value else "--no-header"
        assert flag in advice


@pytest.mark.parametrize("graph", ["both ways", "sparse ids", "names"])
def test_the_file_may_settle_what_pandas_calls_unnamed_columns(read, graph):
    assert pairs_of(read(frame(GRAPHS[graph]).to_csv(index=False))) == GRAPHS[graph].tolist()


@pytest.mark.parametrize(
    "header", ["userId,movieId", "uid,iid", "u,i", "customer_id,product_id", "Spieler,Verein"]
)
def test_two_kinds_of_node_are_not_merged(read, header):
    ratings = np.stack([RNG.integers(1, 21, 500), RNG.integers(1, 41, 500)], axis=1)
    content = lines(f"{header},rating,timestamp\n", "{},{},4.0,964982703")(ratings)
    with pytest.raises(ValueError, match="--bipartite"):
        read(content)
    assert read(content, bipartite=True).num_nodes == 60
    assert read(content.replace(header, "user_id,friend_id")).num_nodes == 40


def r_table(table, separator, corner):
    rows = table.set_axis([str(i + 1) for i in range(len(table))]).to_csv(sep=separator, quoting=2)
    return rows if corner else rows.removeprefix(f'""{separator}')


NODE_TABLES = {
    "pandas": lambda t: t.to_csv(),
    "pandas, no index": lambda t: t.to_csv(index=False),
    "pandas, ids last": lambda t: t[["label", "paper"]].to_csv(),
    "pandas, ids as the index": lambda t: t.set_index("paper").to_csv(),
    "pandas, ids as an unnamed index": lambda t: t.set_index("paper").rename_axis(None).to_csv(),
    "pandas, no names": lambda t: t.set_axis([0, 1], axis=1).to_csv(),
    "pandas, no names or index": lambda t: t.set_axis([0, 1], axis=1).to_csv(index=False),
    "pandas, bare": lambda t: t.to_csv(index=False, header=False),
    "pandas, index reset": lambda t: t.reset_index().to_csv(),
    "pandas, shuffled": lambda t: t.sample(frac=1, random_state=0).to_csv(),
    "pandas, sorted": lambda t: t.sort_values("paper").to_csv(),
    "pandas, sorted, no header": lambda t: t.sort_values("paper").to_csv(header=False),
    "pandas, index reset twice": lambda t: t.reset_index().reset_index().to_csv(index=False),
    "pandas, sorted first": lambda t: t.sort_values("paper", ignore_index=True).to_csv(),
    "R, sorted": lambda t: r_table(t.sort_values("paper"), ",", True),
    "pandas, no header": lambda t: t.to_csv(header=False),
    "pandas, rows numbered as id": lambda t: t.to_csv(index_label="id"),
    "pandas, Parquet": lambda t: t.sample(frac=1, random_state=0).to_parquet(),
    "R's write.csv": lambda t: r_table(t, ",", True),
    "R's write.table": lambda t: r_table(t, " ", False),
    "Gephi": lambda t: pd.DataFrame(
        {"Id": t.paper, "Label": NAMES, "timeset": None, "modularity_class": t.label}
    ).to_csv(index=False),
    "Neo4j": lambda t: t.set_axis(["n.key", "n.group"], axis=1).to_csv(index=False),
}
# Where the nodes are numbered as the rows are, only an option tells the two apart.
MAY_NEED_THE_COLUMN = {
    "pandas, no header": 2,
    "pandas, rows numbered as id": "paper",
    "pandas, shuffled": "paper",
    "pandas, Parquet": "paper",
    "pandas, sorted": "paper",
    "pandas, sorted, no header": 2,
}


@pytest.mark.parametrize("graph", ["sorted", "from 1", "sparse ids", "names"])
@pytest.mark.parametrize("tool", NODE_TABLES)
def test_each_label_goes_to_its_own_node(read, save, tool, graph):
    ids = np.random.default_rng(1).permutation(np.unique(GRAPHS[graph]))
    table = pd.DataFrame({"paper": ids, "label": np.arange(len(ids)) % 4})
    edges, labels = lines("from,to\n", "{},{}")(GRAPHS[graph]), save(NODE_TABLES[tool](table), "y")
    options = {}
    if tool in MAY_NEED_THE_COLUMN and graph in ("sorted", "from 1"):
        with pytest.raises(ValueError, match=re.escape("pass --id-column")):
            read(edges, labels=labels)
        options = {"id_column": MAY_NEED_THE_COLUMN[tool]}
    if (tool, graph) == ("pandas, no names or index", "from 1"):  # Node 0 may have no edges.
        with pytest.raises(ValueError, match="pass --table-header"):
            read(edges, labels=labels)
        options = {"table_header": True}
    data = read(edges, labels=labels, **options)
    assert dict(zip(data.node_ids, data.y, strict=True)) == dict(zip(ids, table.label, strict=True))

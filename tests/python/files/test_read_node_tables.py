"""Features and labels keyed by node id, and predictions written back under those ids."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graph_files import read_fixture, save_fixture  # noqa: F401

import rowfold as rf
from rowfold.cli import main
from rowfold.cli.generate import generate_graph

NUMBERS, NAMES = "10 7\n7 30\n", "Bo Al\nAl Cy\n"
X = [[0.5, 1], [2, 3], [4, 5]]


@pytest.fixture
def load(read, save):
    def load(edges, features=None, labels=None, **options):
        tables = {"features": features, "labels": labels}
        paths = {kind: save(text, f"{kind}.csv") for kind, text in tables.items() if text}
        return read(edges, **paths, **options)

    return load


@pytest.mark.parametrize(
    ("edges", "features"),
    [
        (NUMBERS, "id,a,b\n30,4,5\n7,0.5,1\n10,2,3\n"),
        (NUMBERS, "30 4 5\n7.0 0.5 1\n10 2 3\n"),
        (NUMBERS, "Export\n\na;Node ID;name;b;label\n4;30;x;5;1\n0,5;7;y;TRUE;0\n2;10;z;3;1\n"),
        (NUMBERS, ",0,1\n7,0.5,1\n10,2,3\n30,4,5\n"),
        (NUMBERS, "paper,0,1\n7,0.5,1\n10,2,3\n30,4,5\n"),
        (NUMBERS, ",paper_id,a,b\n0,7,0.5,1\n1,10,2,3\n2,30,4,5\n"),
        (NUMBERS, "# id a b\n7 0.5 1\n10 2 3\n30 4 5\n"),
        (NAMES, "Cy,4,5\nAl,0.5,1\nBo,2,3\n"),
        (NAMES, "0,1,2\nCy,4,5\nAl,0.5,1\nBo,2,3\n"),
        (NAMES, "a,who,b\n4,Cy,5\n0.5,Al,1\n2,Bo,3\n"),
        (NAMES, "id,name,a,b\n1,Cy,4,5\n2,Al,0.5,1\n3,Bo,2,3\n"),
    ],
)
def test_features_find_their_nodes(load, edges, features):
    np.testing.assert_array_equal(load(edges, features).x, np.float32(X), strict=True)


def test_a_node_that_only_the_features_have_is_isolated(load):
    data = load(NAMES, "Di,9\nAl,1\nBo,2\nCy,3\n", "Di,red\nBo,blue\n")
    assert data.node_ids.tolist() == ["Al", "Bo", "Cy", "Di"]
    assert (data.graph.num_dst, data.x[:, 0].tolist()) == (4, [1, 2, 3, 9])
    assert (data.y.tolist(), data.class_names.tolist()) == ([-1, 0, -1, 1], ["blue", "red"])


@pytest.mark.parametrize(
    ("edges", "labels", "y"),
    [
        (NUMBERS, "10,5\n7,3.0\n30,\n", [3, 5, -1]),
        (NUMBERS, "paper,topic\n10,b\n7,a\n30,NA\n", [0, 1, -1]),
        (NUMBERS, "Class\tcomment\tid\n1\tx\t7\n0\ty\t99\n", [1, -1, -1, 0]),
        (NAMES, "person,team\nAl,x\nCy,y\n", [0, -1, 1]),
        (NAMES, "Di,x\nAl,x\nCy,y\n", [0, -1, 1, 0]),
        (NUMBERS, "0,1\n10,b\n7,a\n", [0, 1, -1]),
        (NUMBERS, "0,1\n10,0\n7,1\n", [1, 0, -1]),
        ("0 1\n1 2\n", "0,1\n1,0\n2,1\n", [1, 0, 1]),
        ("0 1\n1 2\n", "0,1\n1,0\n0,2\n", [2, 0, -1]),
        (NUMBERS, "7,0\n10,-100\n30,2\n", [0, -100, 2]),
        ("007 7\n", "7,1\n007,0\n", [0, 1]),
    ],
)
def test_labels_find_their_nodes(load, edges, labels, y):
    assert load(edges, labels=labels).y.tolist() == y


@pytest.mark.parametrize(
    ("labels", "options", "names"),
    [
        ("7,-1\n10,1\n30,-1\n", {}, ["-1", "1", "-1"]),
        ("7,-1\n10,0\n30,1\n", {"doubtful_labels": "classes"}, ["-1", "0", "1"]),
        ("7,None\n10,Mild\n30,-\n", {"doubtful_labels": "classes"}, ["None", "Mild", "-"]),
        ("7,True\n10,False\n30,True\n", {}, ["True", "False", "True"]),
    ],
)
def test_classes_keep_their_names(load, labels, options, names):
    data = load(NUMBERS, labels=labels, **options)
    assert data.class_names[data.y].tolist() == names


def test_a_negative_label_may_be_said_to_be_missing(load):
    data = load(NUMBERS, labels="7,-1\n10,0\n30,1\n", doubtful_labels="missing")
    assert (data.y.tolist(), data.class_names) == ([-1, 0, 1], None)


def test_labels_for_one_kind_of_node(load):
    data = load("user,movie\n1,1\n2,1\n", labels="movie,genre\n1,drama\n", bipartite=True)
    assert (data.node_ids.tolist(), data.y.tolist()) == (
        ["user:1", "user:2", "movie:1"],
        [-1, -1, 0],
    )


def test_decorated_numbers_are_numbers(load):
    features = 'id,a,b,c\n7,12 300,5%,"$1,200.50"\n10,1 234 567,12.5%,($3)\n30,45,100%,$0\n'
    expected = [[12300, 0.05, 1200.5], [1234567, 0.125, -3], [45, 1, 0]]
    np.testing.assert_array_equal(load(NUMBERS, features).x, np.float32(expected))


@pytest.mark.parametrize(
    "form", ["1970-01-{} 00:00Z", "{}.01.1970", "1/{}/1970 0:00", "1970/01/{}"]
)
def test_dates_become_seconds(load, form):
    features = f"id,day\n7,{form.format(11)}\n10,{form.format(12)}\n30,{form.format(21)}\n"
    assert (load(NUMBERS, features, feature_columns="all").x / 86400).tolist() == [[10], [11], [20]]


def test_all_columns_as_features(load):
    features = (
        "id,size,colour,day,note\n1,1,red,1970-01-02,a\n2,,blue,1970-01-03,b\n"
        "3,9,red,,c\n4,2,blue,1970-01-04,d\n5,NA,,1970-01-01,e\n"
    )
    data = load("1 2\n3 4\n", features, feature_columns="all")
    assert data.x[:, :3].tolist() == [[1, 0, 1], [2, 1, 0], [9, 0, 1], [2, 1, 0], [2, 0, 0]]
    assert (data.x[:, 3:] / 86400).tolist() == [[1], [2], [1.5], [3], [0]]
    for note in ("imputed 3 missing values", "1 missing values are in none", "features: 'note'"):
        assert note in " ".join(data.notes)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        (
            "train_mask,val_mask,test_mask True,False,False False,False,True False,True,False",
            [0, 2, 1],
        ),
        ("is_train 1 0 1", [0, 2, 0]),
        ("train,test 1,0 0,1 1,0", [0, 2, 0]),
        ("train_mask_0,train_mask_1 1,0 0,1 1,1", [0, 2, 0]),
        ("fold train test val", [0, 2, 1]),
    ],
)
def test_flags_are_the_split_and_not_features(read, save, flags, parts, is_shared):
    rows = zip(["id,a,label", "7,4,0", "10,5,1", "30,6,0"], flags.split(), strict=True)
    nodes = save("".join(f"{row},{cells}\n" for row, cells in rows), "nodes.csv")
    labels = nodes if is_shared else save("7,0\n10,1\n30,0\n", "labels.csv")
    data = read(NUMBERS, features=nodes, labels=labels)
    assert data.x.tolist() == [[4], [5], [6]]
    masks = np.stack([data.train_mask, data.val_mask, data.test_mask])
    np.testing.assert_array_equal(masks, np.eye(3, dtype=bool)[parts].T)


def test_a_split_column(load):
    data = load(NUMBERS, labels="id,split,y\n30,Train,1\n7,test,0\n10,,1\n")
    masks = [data.train_mask, data.val_mask, data.test_mask]
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[2], [], [0]]


@pytest.mark.parametrize(
    ("header", "options"), [("", {}), ("k,a,b,y\n", {}), ("k,a,b,c\n", {"label_column": "c"})]
)
def test_one_table_for_both_keeps_the_label_out_of_the_features(read, save, header, options):
    nodes = save(header + "7,0.5,1,0\n10,2,3,1\n30,4,5,0\n", "nodes.csv")
    data = read(NUMBERS, features=nodes, labels=nodes, **options)
    assert (data.x.tolist(), data.y.tolist()) == (X, [0, 1, 0])


def test_labels_among_separate_features_are_left_out_or_noted(load):
    tables = "id,a,topic\n7,5,0\n10,6,1\n30,7,0\n", "id,topic\n7,0\n10,1\n"
    assert "'topic' gives the labels away" in " ".join(load(NUMBERS, *tables).notes)
    assert load(NUMBERS, *tables, feature_columns="all").x.tolist() == [[5], [6], [7]]
    assert load(NUMBERS, *tables, label_column="topic").x.tolist() == [[5], [6], [7]]


@pytest.mark.parametrize("copy", ["topic", "topic_name", "label_3"])
def test_labels_are_found_among_features_that_are_sorted_by_class(load, copy):
    edges = "".join(f"{i + 1000} {i + 1001}\n" for i in range(299))
    features = f"id,a,{copy}\n" + "".join(
        f"{i + 1000},{i % 7},{'xy'[i // 150]}\n" for i in range(300)
    )
    labels = "id,topic\n" + "".join(f"{i + 1000},{i // 150}\n" for i in range(300))
    assert load(edges, features, labels, feature_columns="all").x.shape == (300, 1)


def test_the_ids_column_may_be_in_one_table_only(load):
    tables = "id,a\n7,1\n10,2\n30,3\n", "old,paper,label\n30,7,0\n7,10,1\n10,30,2\n"
    assert load(NUMBERS, *tables, id_column="paper").y.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="--id-column must be the name of one column"):
        load(NUMBERS, *tables, id_column="papre")


def test_the_ids_are_not_the_labels(load):
    with pytest.raises(ValueError, match="both column 1"):
        load(NUMBERS, labels="7,0\n10,1\n", label_column=1)


def test_the_index_that_pandas_stores_in_parquet_holds_the_ids(read, tmp_path):
    path = tmp_path / "nodes.parquet"
    pq.write_table(pa.table({"a": [10, 30, 7], "__index_level_0__": [7, 10, 30]}), path)
    assert read(NUMBERS, features=path).x.tolist() == [[10], [30], [7]]


def test_a_column_of_lists_beside_the_labels_is_passed_over(read, tmp_path):
    path, ids = tmp_path / "nodes.parquet", list(range(12))
    pq.write_table(pa.table({"id": ids, "tags": [[1]] * 12, "label": [0, 1] * 6}), path)
    edges = "".join(f"{i} {(i + 1) % 12}\n" for i in ids)
    assert read(edges, labels=path).y.tolist() == [0, 1] * 6


def test_parquet_tables(read, tmp_path):
    path = tmp_path / "nodes.parquet"
    columns = {"id": [7, 10, 30], "a": np.float32([0.5, 2, 4]), "b": [1, 3, 5], "y": [1, None, 0]}
    pq.write_table(pa.table(columns), path)
    data = read(NUMBERS, features=path, labels=path)
    assert (data.x.tolist(), data.y.tolist()) == (X, [1, -1, 0])


@pytest.mark.parametrize(
    ("edges", "features", "labels", "cause"),
    [
        (NUMBERS, "7,1\n10,1\n", None, "features.csv: no row for 1 of .* such as '30'"),
        (NUMBERS, "7,1\n10,1\n30,1\n7.0,2\n", None, "line 4: a second row for the id '7.0'"),
        (NUMBERS, "id,a\n7,1\n10,\n30,1\n", None, "line 3, column 'a': a feature is missing"),
        (NUMBERS, "id,a\n7,1\n10,x\n30,1\n", None, "line 3, column 'a': .*number, got 'x'"),
        (NUMBERS, "id,a\n7,x\n10,y\n30,z\n", None, "no column holds numbers"),
        (NUMBERS, "id,a\n7,0,5\n10,1\n30,1\n", None, "line 2: expected 2 cells"),
        (NUMBERS, "7,1\n10,1\n30,1\n", "7,0\n8,1\n", "labels.csv: line 2: the id '8' is not among"),
        (NUMBERS, None, "0,0\n1,1\n", "line 1: the id '0' is not a node"),
        (NUMBERS, None, "7,0.5\n10,1\n", "line 1: a label must be a name or a whole number"),
        (NUMBERS, None, "".join(f"{i},1\n" for i in range(12)) + "30,l\n", "line 13: the label"),
        (NUMBERS, None, "7,-1\n10,0\n30,1\n", "line 1: '-1' could be a class.*--doubtful-labels"),
        ("0 1\n1 2\n", None, "0,1\n2,0\n", "line 1: .*--table-header or --no-table-header"),
        ("0 1\n1 2\n", None, '"","x"\n"1",0\n"2",1\n"3",1\n', "line 4: the id '3' is not a node"),
        (NUMBERS, None, "id,y,train_mask\n7,0,maybe\n", "line 2: train_mask must be true or false"),
        (NUMBERS, None, "7,Mild\n10,None\n30,Bad\n", "line 2: 'None' could be a class"),
        (NUMBERS, "id;a\n7;1.000\n10;25.300\n30;2.500\n", None, "line 2, .*--decimal"),
        (NUMBERS, None, "id,a,b\n7,0,1\n", "--label-column"),
        (NUMBERS, None, "id,y,split\n7,0,tset\n", "line 2: the split must be"),
        ("007 010\n010 a\n", None, "a,0\n7,1\n", "line 2: the edges spell the id '7' with other"),
        (NAMES, "Al,1\nBo,1\nCy,1\nTotal,3\n", None, "line 4: 'Total' is not a node"),
        ("p sp 2 0\n", None, "0,0\n1,1\n", "line 1: the id '0' is not a node"),
    ],
)
def test_tables_that_do_not_fit(load, edges, features, labels, cause):
    with pytest.raises(ValueError, match=cause):
        load(edges, features, labels)


RISKY = ["=1+1", "@a", "-x", "007", "1e5", "1/2", "MARCH1", "2024-01-02", "TRUE", "'q", "#a"]
SAFE = ["Zoë", 'a,"b"', "3M", "marble"]


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs the command on an edge list and two tables, whose ids are names."""
    monkeypatch.setattr(
        "rowfold.cli.commands.train.run_in_fresh_process",
        lambda run, *args, **kwargs: run(*args, **kwargs),
    )
    monkeypatch.chdir(tmp_path)
    data = generate_graph(200, 10)
    ids = np.array(RISKY + SAFE + [f"n{i}" for i in range(200 - len(RISKY + SAFE))])
    truth = {name: f"team {y}" for name, y in zip(ids.tolist(), data.y, strict=True)}
    tables = {
        "edges.csv": [("a", "b"), *ids[data.edge_index[:, np.less(*data.edge_index)]].T],
        "x.csv": [
            [name, *row] for name, row in zip(ids, data.x + 4 * np.eye(16)[data.y], strict=True)
        ],
        "y.csv": list(truth.items())[:150],
    }
    for name, rows in tables.items():
        with open(name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    command = (
        "train edges.csv --source a --target b --text-ids --both-directions --features x.csv "
        "--labels y.csv --model sage --epochs 30 --json --predictions"
    )
    return lambda output: (main([*command.split(), output]), truth)


def test_predictions_carry_the_files_ids_and_labels(train, capsys):
    status, truth = train("out.parquet")
    report, rows = json.loads(capsys.readouterr().out), pq.read_table("out.parquet").to_pylist()
    assert (status, report["graph"]["edges"], len(rows)) == (0, 2000, 200)
    assert np.mean([row["prediction"] == truth[row["node"]] for row in rows]) > 0.9
    assert sum(row["label"] == truth[row["node"]] for row in rows) == 150
    tested = [row["prediction"] == row["label"] for row in rows if row["split"] == "test"]
    assert np.mean(tested) == report["test_accuracy"]


def test_text_stays_text_in_a_spreadsheet(train):
    assert train("out.csv")[0] == 0
    with open("out.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["\ufeffnode", "prediction", "probability", "label", "split"]
    assert {row[0] for row in rows} >= {*(f"'{name}" for name in RISKY), *SAFE}


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet"])
def test_predictions_read_back_as_labels(train, output):
    assert train(output)[0] == 0
    options = {"source": "a", "target": "b", "text_ids": True}
    given, back = (rf.read_graph("edges.csv", labels=name, **options) for name in ("y.csv", output))
    np.testing.assert_array_equal(back.node_ids, given.node_ids)
    assert (back.y.tolist(), back.class_names.tolist()) == (
        given.y.tolist(),
        given.class_names.tolist(),
    )
    assert [mask.sum() for mask in (back.train_mask, back.val_mask, back.test_mask)] == [90, 30, 30]


def test_a_failed_run_writes_nothing(train, tmp_path, capsys, monkeypatch):
    def fail(*args, **kwargs):
        raise MemoryError

    monkeypatch.setattr("rowfold.cli.commands.train.run_in_fresh_process", fail)
    (tmp_path / "old.csv").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for output, cause in [
        ("old.csv", "out of memory"),
        ("y.csv", "would replace an input"),
        ("absent/out.csv", "absent/out.csv: No such file"),
        ("out.xlsx", "written as .csv"),
    ]:
        assert train(output)[0] == 1
        assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

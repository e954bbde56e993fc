"""Edge lists as people save them: the same graph, or a message with the line and the cause."""

import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from graph_files import edges_of, read_fixture, save_fixture  # noqa: F401

import rowfold as rf

CLEAN = "source,target,weight\n10,7,0.5\n7,3000,2\n3000,10,-1.25\n"
BODY = CLEAN.partition("\n")[2]
EDGES = [(10, 7, 0.5), (7, 3000, 2), (3000, 10, -1.25)]
NAMED = [("Zoë", "Bo", 0.5), ("Bo", "Al", 2), ("Al", "Zoë", -1.25)]


def table(pattern, header=None, edges=EDGES):
    return "".join(f"{line}\n" for line in [header, *(pattern.format(*e) for e in edges)] if line)


def european(text, separator):
    return text.replace(",", separator).replace(".", ",")


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    **{
        f"separator {s!r}": CLEAN.replace(",", s)
        for s in ("\t", ";", "|", " ", " \t ", ", ", " , ")
    },
    **{f"decimal commas, {s!r}": european(CLEAN, s) for s in "\t;| "},
    **{f"decimal commas, {s!r}, no header": european(BODY, s) for s in "\t;| "},
    "quoted decimal commas": '10,7,"0,5"\n7,3000,2\n3000,10,"-1,25"\n',
    "all quoted": table('"{}","{}","{}"', '"source","target","weight"'),
    **{code: CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-32")},
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    **{f"line ends {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n")},
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "comments": "# a, b\n% c\n" + CLEAN.replace("\n7", '\n  # 5" disk\n#1,2,3\n// d\n7') + "# end",
    "trailing comments": table("{} {} {} # an edge"),
    "Markdown's fence": f"```csv\n{CLEAN}```\n",
    "title": "My graph, May 2024\n\n" + CLEAN,
    "padded title": "My graph,,\nby,me,\n,,\n" + CLEAN + ",,\n",
    "title with the usual words": "Links from here to there\n" + CLEAN.replace(",", " "),
    "title as wide as the table": "My small graph\n" + table("{} {} {}", "one other weight"),
    "title, no header": "My graph\n" + BODY,
    "sep line": "sep=;\n" + european(CLEAN, ";"),
    "names in another order": table("{2},{1},{0}", " Weight ,TO,From"),
    "names with affixes": table("{1},{0},{2}", "dst_id,Source Node,Edge weight (kg)"),
    "unknown names": table("{},{},{}", "von,nach,weight"),
    "numbered names": table("x,{1},{0},{2}", "kind,protein2,protein1,w"),
    "extra columns": table("9,{},1700000000,{},{},a;b c", "id,source,time,target,weight,count"),
    "extra columns, no header": table("{},{},{},1700000000,x"),
    "quoted line breaks": table('{},{},{},"a,\n# ""b"""', "source,target,weight,note"),
    "short rows": "source,target,weight,note\n" + BODY,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "leading separators": table(",{},{},{}"),
    "pandas index": table("0,{},{},{}", ",source,target,weight"),
    "pandas without names": table("0,{},{},{}", ",0,1,2"),
    "header in a comment": table("{1}\t{0}\t{2}", "# ToNodeId\tFromNodeId\tWeight"),
    "sentence in a comment": table("{} {} {}", "# edges from to"),
    "header in an earlier comment": table("{1},{0},{2}", "# to,from,weight\n# made in May\n#"),
    "row numbers headed #": table("1,{},{},{}", "#,one,other,weight"),
    "trailing comments, commas": table("{},{},{} % an edge"),
    "header again": CLEAN.replace("\n7", "\n\ufeffsource,target,weight\n7"),
    "float ids": table("{:.1f},{},{}"),
    "float ids, decimal commas": european(table("{:.1f},{:.1f},{}"), ";"),
    "numpy.savetxt": table("{:.18e} {:.18e} {:.18e}"),
    "R's short floats": CLEAN.replace("3000", "3e+03"),
    "NetworkX": table("{} {} {{'weight': {}}}"),
    "typeset minus": CLEAN.replace("-", "\u2212"),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_graph(read, form):
    data = read(SAME[form])
    assert edges_of(data) == EDGES
    np.testing.assert_array_equal(data.node_ids, np.array([7, 10, 3000], np.int64), strict=True)


@pytest.mark.parametrize(
    "content",
    [
        table("{},{},{}", None, NAMED),
        table("{},{},{}", "who,whom,weight", NAMED),
        table("{} {} {}", "u v w", NAMED),
        table("{},{},{}", "0,1,2", NAMED),
        "Friends\n" + table("{1}\t{0}\t{2}", "to\tfrom\tweight", NAMED),
        european(table("{},{},{}", None, NAMED), ";"),
        european(table("{},{},{}", None, NAMED), " "),
        table("{},{},{}", None, NAMED).encode("cp1252"),
        table("{},{},{}", None, NAMED).replace("ë", "e\u0308", 1),
    ],
)
def test_names(read, content):
    data = read(content)
    assert (edges_of(data), data.node_ids.tolist()) == (NAMED, ["Al", "Bo", "Zoë"])


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("007,7\n7,1e5\n", [("007", "7"), ("7", "1e5")]),
        ("NA,ZA\nZA,null\nBW,NA\n", [("NA", "ZA"), ("ZA", "null"), ("BW", "NA")]),
        ("1.1,1.10\n1.10,1.2\n", [("1.1", "1.10"), ("1.10", "1.2")]),
        ("0x10,0x11\n0x11,16\n", [("0x10", "0x11"), ("0x11", "16")]),
        (f"{2**53},{2**53 + 1}\n", [(2**53, 2**53 + 1)]),
        (f"1.0,{2**53 + 1}\n", [(1, 2**53 + 1)]),
        (f"1,{2**64 - 1}\n", [(1, 2**64 - 1)]),
        (f"1,{2**64}\n", [("1", str(2**64))]),
        ("-1,0\n", [(-1, 0)]),
        ("1 1\n1 1\n", [(1, 1), (1, 1)]),
        (
            "New York,Los Angeles\nLos Angeles,Rio\n",
            [("New York", "Los Angeles"), ("Los Angeles", "Rio")],
        ),
        ("Li, A;Wu, B\nWu, B;Li, A\n", [("Li, A", "Wu, B"), ("Wu, B", "Li, A")]),
        ('"a b" c\nc "a b"\n', [("a b", "c"), ("c", "a b")]),
        ('from,to\n"#a",b # 2\n', [("#a", "b # 2")]),
        ("n1,n2\nn3,n4\n", [("n1", "n2"), ("n3", "n4")]),
        ("node1,node2\nnode2,node3\n", [("node1", "node2"), ("node2", "node3")]),
        ("go to\nfrom to\ngo from\n", [("go", "to"), ("from", "to"), ("go", "from")]),
        ("source,target,time\n1,2,1700000000\n", [(1, 2)]),
        ("# SRC DST UNIXTS\n1 2 1700000000\n", [(1, 2)]),
        ("1,2,5,1700000000\n", [(1, 2, 5)]),
        ("from,to,source\n1,2,3\n", [(1, 2)]),
        ("0 1 {}\n", [(0, 1)]),
        ("0 1\n5 6\n", [(0, 1), (5, 6)]),
        ("0,1\n", [(0, 1)]),
        ("0,1\n1,2\n2,0\n", [(0, 1), (1, 2), (2, 0)]),
        ("0,1,{}\n1,2,{}\n", [(0, 1), (1, 2)]),
        ("to_address,from_address\n1,2\n", [(2, 1)]),
        ("0,1\n1,2\n2,1\n1,0\n", [(0, 1), (1, 2), (2, 1), (1, 0)]),
        ("0 1\n1 2\n2 1\n", [(0, 1), (1, 2), (2, 1)]),
        ("0,1,2\n0,2,1.0\n", [(0, 2, 1)]),
        ("1,2,3\n2,3,4\n3,1,5\n", [(1, 2, 3), (2, 3, 4), (3, 1, 5)]),
        ("0,Al,Bo\n1,Bo,Cy\n", [("Al", "Bo"), ("Bo", "Cy")]),
        ("Al\tknows\tBo\nBo\tknows\tAl\n", [("Al", "Bo"), ("Bo", "Al")]),
        ('"V1" "V2"\n"1" 5 6\n"2" 6 7\n', [(5, 6), (6, 7)]),
        ('from,to\n"a, b", "c"\nc, "a, b"\n', [("a, b", "c"), ("c", "a, b")]),
        ('"a  b"   c\n', [("a  b", "c")]),
        ("1;2;5 %\n2;1;€ 7\n", [(1, 2, np.float32(0.05)), (2, 1, 7)]),
        ("from,to\nsource,a\nsource,target\n", [("source", "a"), ("source", "target")]),
        ("from,to\n(a),b:\nb:,(a)\n", [("(a)", "b:"), ("b:", "(a)")]),
        ('1,2,"1,234.5"\n', [(1, 2, 1234.5)]),
        ("1;2;1.234,5\n2;1;1\u00a0000\n", [(1, 2, 1234.5), (2, 1, 1000)]),
    ],
)
def test_ids_and_weights_are_what_the_file_says(read, content, edges):
    assert edges_of(read(content)) == edges


LONG = "".join(f"{i} {i + 1}\n" for i in range(1, 30))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "only comments"),
        ("source,target\n", "line 1: .*no edges"),
        ("1\n2\n", "line 1: .*one column"),
        ("target,weight\n1,2\n", "line 1: cannot tell the sources"),
        ("a,b,c\n1,2,3\n", "line 1: cannot tell the sources"),
        ("source,target,from,to\n1,2,3,4\n", "line 1: cannot tell the sources"),
        ("who,whom,start,end\n1,2,3,4\n", "line 1: cannot tell the sources"),
        ("source,target,weight,w\n1,2,3,4\n", "line 1: each of 'weight', 'w'"),
        ("person,friend\nAl,Bo\nBo,Cy\n", "line 1: .*a header or an edge"),
        ("u,v\nv,w\n", "line 1: .*a header or an edge"),
        ("source,target\nsource,a\nsource,target\n", "line 3: .*the header again"),
        ("a,b;c\nb,a;c\n", "line 1: either ';' or ','"),
        ("# c\n\n1 2\n3\n4 5\n", "line 4: expected 2 cells, got 1"),
        ("1 2\n2 3\n3 4 5\n", "line 3: expected 2 cells, got 3"),
        ("from to\n9 5 6\n3 6 7\n", "line 2: expected 2 cells, got 3"),
        ("1\n1 2\n2 3\n", "line 1: expected 2 cells"),
        ("Al\nAl,Bo\nBo,Cy\n", "line 1: an id is missing"),
        ("1,2\n,3\n", "line 2: an id is missing"),
        ("1,2\n3,NA\n", "line 2: an id is missing: it reads 'NA'"),
        ("a,b\n#N/A,a\n", "line 2: an id is missing: '#N/A'"),
        ("1,2\n2,3\n3,x\n", "line 3: the id 'x' is not a whole number"),
        ("x,1\n1,2\n2,3\n", "line 1: the id 'x' is not a whole number"),
        (LONG + "2.5 1\n", "line 30: the id '2.5' is not a whole number"),
        ("1;1.000\n", "line 1: .*thousands mark"),
        ("1,1.23457E+11\n", "line 1: .*lost digits"),
        ("1,9007199254740993.0\n", "line 1: .*lost digits"),
        ("from,to\na,b\n#python,#numpy\n", "line 3: '#python' could start a comment"),
        ("1,2,1\n2,3\n3,4,1\n", "line 2: the weight is missing"),
        ("1,2,nan\n", "line 1: the weight is missing"),
        ("1,2,1e99\n", "line 1: the weight must be finite"),
        ("Al\tBo\tred\nBo\tAl\tblue\n", "line 1: the weight must be a number.*--no-weights"),
        ("12\t_hypernym\t34\n", "line 1: .*relation: if so, pass --source 1 --target 3"),
        ("0,10,7\n1,7,3\n2,3,10\n", "line 1: .*date the rows: if so, pass --source 2 --target 3"),
        ("user,item\n1,1\n2,1\n", "line 1: 'user' and 'item' share numbers.*--bipartite"),
        ("0,1\n5,6\n", "line 1: .*pass --header or --no-header"),
        ("source,target,weight\n1,2,0,5\n", "line 2: expected 3 cells, got 4.*decimal comma"),
        ("1,2,0,5\n2,3,1,25\n3,1,2\n", "line 1: '5' could be a weight's decimals"),
        ("1\t2\t1,234\n", "line 1: '1,234' could have a decimal mark or a thousands mark"),
        ("1;2;7\n2;1;1.234\n", "line 2: '1.234' could have"),
        ("1;2;0,5\n2;1;0.5\n", "line 2: .*but the decimal mark is ','"),
        ('from,to\n1,2\n"2,3\n3,4\n', "line 3: a quote is misplaced or never closed"),
        ('from,to\n"a,b\nb",c\n', "line 2: .*runs over several lines"),
        ("1,2,3\n2,3,4\n3,4", "line 3: .*cut off"),
        ("# Nodes: 3 Edges: 3\n1 2\n2 3\n", "line 3: .*cut off.*line 1 declares 3 edges"),
        ("% asym unweighted\n% 3 3 3\n1 2\n", "line 3: .*cut off"),
        ("3 4\n1 2\n2 3\n3 1\n1 3\n", "line 1: .*counts of nodes and edges"),
        ("3 3 3\n1 2 1\n2 3 1\n3 1 1\n", "line 1: .*counts of nodes and edges"),
        (",0,1,2\n0,0,1,1\n1,1,0,0\n2,1,0,0\n", "line 1: .*a dense matrix"),
        ("0,35,1033,0.5\n1,35,17,1.5\n2,17,35,2\n", "--source 2 --target 3 --weight 4"),
        ("2020-01-01,35,1033\n", "--source 2 --target 3"),
        ("(0, 0),(1, 0),{}\n(0, 0),(0, 1),{}\n", "line 1: "),
        ("0,1,1\n1,0,0\n1,0,0\n", "line 1: .*a dense matrix"),
        ("0 1 2 3 4\n1 2 3 4 0\n", "line 1: .*a row of sources"),
        ("(1, 2)\n(2, 3)\n", r"line 1: .*punctuation, as in '\(1'"),
        ("1,2;\n2,3;\n", "line 1: .*punctuation, as in '2;'"),
        ("1: 2\n2: 3\n", "line 1: .*punctuation, as in '1:'"),
        ("1 -> 2\n2 -> 3\n", "line 1: .*--source 1 --target 3"),
        ("|from|to|\n|---|---|\n|a|b|\n", "line 2: '---' looks like a rule"),
        ("from,to\na,b\nTo,From\nc,b\n", "line 3: 'To' looks like another header"),
        ("from,to\na,b\nTotal,1\n", "line 3: 'Total' looks like a summary"),
        ('from,to,note\n1,2,"a\nb"\n\n3,4,5,6\n', "line 5: expected 3 cells, got 4"),
        ('from,to,note\n1,2,"a\n3,4,b\n', "line 2: a quote is misplaced or never closed"),
        (CLEAN.encode("utf-16-be"), "line 1: a zero byte.*--encoding"),
        (b"1 2\n\0\0\0\0", "line 2: a zero byte"),
        (CLEAN.encode("utf-16")[:-1], "line 1: a zero byte: cut off"),
        (pickle.dumps(EDGES), "pickles are never loaded"),
        ('{"nodes": [1, 2]}', "JSON"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line_and_cause(read, content, cause):
    with pytest.raises(ValueError, match=rf"graph\.txt: .*{cause}"):
        read(content)


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_a_stream_cut_off_anywhere_is_refused(read, module):
    whole = module.compress(CLEAN.encode())
    for length in range(8, len(whole), 3):
        with pytest.raises(ValueError, match="cut off"):
            read(whole[:length])


@pytest.mark.parametrize(
    ("content", "options", "edges"),
    [
        ("t\na,b,c\n1,2,3\n", {"source": "C", "target": "a", "weight": "b"}, [(3, 1, 2)]),
        ("1,2,3\n", {"source": 2, "target": "1"}, [(2, 1, 3)]),
        ("1,2,3\n", {"source": 1, "target": 3}, [(1, 3)]),
        ("1,2,0,5\n", {"weight": 3}, [(1, 2, 0)]),
        ("1,2,x\n", {"weighted": False}, [(1, 2)]),
        ("person,friend\nAl,Bo\n", {"header": True}, [("Al", "Bo")]),
        ("0,1\n5,6\n", {"header": True}, [(5, 6)]),
        ("from,to\nAl,Bo\n", {"header": False}, [("from", "to"), ("Al", "Bo")]),
        ("1 -> 2\n", {"source": 1, "target": 3}, [(1, 2)]),
        ("1,2;\n", {"text_ids": True}, [("1", "2;")]),
        ("0,1\n5,6\n", {"header": False}, [(0, 1), (5, 6)]),
        ("user,item\n1,1\n2,1\n", {"bipartite": False}, [(1, 1), (2, 1)]),
        ("user,item\n1,1\n", {"bipartite": True}, [("user:1", "item:1")]),
        (CLEAN.encode("utf-16-be"), {"encoding": "utf-16-be"}, EDGES),
        ("from,to\nя,ю\n".encode("cp1251"), {"encoding": "cp1251"}, [("я", "ю")]),
        ("1:2\n", {"separator": ":"}, [(1, 2)]),
        ("1\t2\t1,250\n", {"decimal": ",", "separator": "tab"}, [(1, 2, 1.25)]),
        ("1\t2\t1,250\n", {"decimal": "."}, [(1, 2, 1250)]),
        ("1,1.0\n1,NA\n", {"text_ids": True}, [("1", "1.0"), ("1", "NA")]),
        ("# c\n#a,%b\n%b,#a\n", {"text_ids": True}, [("#a", "%b"), ("%b", "#a")]),
        ("1 2 3\n4\n", {"format": "adjlist"}, [(1, 2), (1, 3)]),
        (
            "1 2 5\n2 1 6\n3 3 7\n3 1 8\n",
            {"both_directions": True},
            [(1, 2, 5), (2, 1, 6), (3, 3, 7), (3, 1, 8), (1, 3, 8)],
        ),
    ],
)
def test_options_settle_what_the_file_does_not(read, content, options, edges):
    assert edges_of(read(content, **options)) == edges


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"source": "source"}, "together"),
        ({"source": "a", "target": 2}, "the columns are 'source', 'target', 'weight'"),
        ({"source": 0, "target": 1}, "a position from 1 to 3"),
        ({"weight": "target"}, "different columns"),
        ({"weight": 3, "weighted": False}, "turned off"),
        ({"separator": "::"}, "separator must be"),
        ({"decimal": ";"}, "decimal must be"),
        ({"encoding": "morse"}, "encoding must be"),
        ({"format": "gml"}, "format must be"),
        ({"format": "metis", "header": False}, "--header does not apply"),
    ],
)
def test_bad_options(read, options, cause):
    with pytest.raises(ValueError, match=cause):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Title\n" + CLEAN, "skipped a title"),
        (CLEAN.strip(), "no line end"),
        ("from,to,km\n1,2,3\n", "not used: 'km'"),
        ("1 2 1700000000\n", "looks like times"),
        ("who,whom\n1,2\n", "edges run from 'who' to 'whom'"),
        ("from,to\nZoë,Al\n".encode("cp1252"), "read as windows-1252"),
        ("from,to\nAl,al\n", "such as 'Al' and 'al'"),
        ("from,to\nAl B,\uff21l\u00a0B.\n", "look alike"),
        ("% sym unweighted\n1 2\n", "--both-directions"),
        ("Source,Target,Type\n1,2,Undirected\n", "--both-directions"),
        ("# Nodes: 5 Edges: 1\n1 2\n", "declares 5 nodes"),
    ],
)
def test_what_was_assumed_is_noted(read, content, note):
    assert note in " ".join(read(content).notes)
    assert read(CLEAN).notes == ()


def test_a_bipartite_konect_file_keeps_its_sides_apart(read):
    content = "% bip unweighted\n% 2 2 4\n1 1\n2 3\n"
    data = read(content)
    assert (data.graph.num_src, data.graph.num_dst, edges_of(data)) == (2, 4, [(1, 1), (2, 3)])
    with pytest.raises(ValueError, match="one set of nodes"):
        read(content, both_directions=True)


@pytest.mark.parametrize("pattern", ["{} {}", "n{},n{}", '"n,{}","n,{}"'])
def test_edges_and_line_numbers_survive_many_blocks(read, monkeypatch, pattern):
    monkeypatch.setattr("rowfold.io.tables.delimited._BLOCK_BYTES", 500)
    pairs = (np.random.default_rng(0).integers(50, size=(400, 2)) * 10**9).tolist()
    content = "".join(f"{pattern.format(*pair)}\n\n# comment\n" for pair in pairs)
    found = [[int(str(end).lstrip("n,")) for end in edge] for edge in edges_of(read(content))]
    assert found == pairs
    with pytest.raises(ValueError, match="line 1201: "):
        read(content + "5\n")


@pytest.mark.parametrize(("cell", "name"), [('","', ","), ('""""', '"')])
def test_a_row_of_quoted_punctuation_is_not_blank(read, cell, name):
    content = f'source,target\na,b\n"",""\n{cell},{cell}\n'
    assert edges_of(read(content)) == [("a", "b"), (name, name)]


def test_a_code_in_a_late_block_makes_every_id_a_name(read, monkeypatch):
    monkeypatch.setattr("rowfold.io.tables.delimited._BLOCK_BYTES", 50)
    assert edges_of(read(LONG * 3 + "07 7\n"))[-2:] == [("29", "30"), ("07", "7")]


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def test_parquet(read):
    whole = parquet(note=[[1], [], None], Dst=[7.0, 3000, 10], src=[10, 7, 3000], w=[0.5, 2, -1.25])
    assert edges_of(read(whole)) == EDGES
    names = parquet(a=pa.array(["x"]).dictionary_encode(), b=pa.array(["y"], pa.large_string()))
    assert edges_of(read(names)) == [("x", "y")]
    big = parquet(src=pa.array([2**64 - 1], pa.uint64()), dst=pa.array([1], pa.int8()))
    assert edges_of(read(big)) == [(2**64 - 1, 1)]
    assert edges_of(read(parquet(src=[123456789012345.0], dst=[1]))) == [(123456789012345, 1)]
    for content, cause in [
        (whole[:-5], "cut off"),
        (parquet(src=[1, None], dst=[1, 2]), "row 2: an id is missing"),
        (parquet(src=[1], dst=[2], weight=pa.array([None], pa.float32())), "row 1: the weight"),
        (parquet(src=np.float32([2**24]), dst=np.float32([1])), "row 1: .*float32 holds exactly"),
        (parquet(src=np.float32([2**24]), dst=[1]), "row 1: .*float32 holds exactly"),
        (parquet(src=[[1]], dst=[[2]]), "not numbers or text"),
        (parquet(src=[1], zzz=[2]).replace(b"zzz", b"z\xffz"), "cut off or damaged"),
        (parquet(src=pa.array([b"\xff"]).view(pa.string()), dst=["a"]), "cut off or damaged"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(content)


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.timestamp("ms"), pa.duration("ns")])
def test_parquet_may_have_times_that_python_cannot_hold(read, kind):
    assert edges_of(read(parquet(src=[1], dst=[2], at=pa.array([2**62 + 1], kind)))) == [(1, 2)]


def test_a_chosen_column_may_turn_out_to_be_empty(read):
    with pytest.raises(ValueError, match="line 1: an id is missing"):
        read(",3,4\n", source=2, target=1)


def test_one_long_id_does_not_multiply_the_memory(read, tmp_path):
    long = "x" * 100_000
    content = f"src,dst\n{long},b\n" + "".join(f"a{i},b\n" for i in range(10_000))
    tracemalloc.start()  # NumPy reports its arrays to it. Padded, the ids would take 4 GB.
    try:
        rf.io.write_npz(tmp_path / "graph.npz", data := read(content))
        again = rf.read_graph(tmp_path / "graph.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert edges_of(data)[:2] == [(long, "b"), ("a0", "b")]
    assert edges_of(again) == edges_of(data)
    assert peak < 100e6


def test_a_first_edge_from_0_to_1_is_an_edge(read):
    assert read("0 1\n" + LONG).num_edges == 30


def test_the_result_feeds_the_kernels(read):
    data = read(CLEAN)
    x = np.float32([[1], [10], [100]])
    assert rf.aggregate(data.graph, x, edge_weight=data.edge_weight).tolist() == [[5], [-125], [2]]


def test_importing_rowfold_loads_no_reader_library():
    program = "import sys, rowfold; sys.exit(bool({'pyarrow', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", program], check=True)

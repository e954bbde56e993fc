"""Dependencies run one way, in Python and in C++, as docs/architecture.md draws them."""

import ast
import graphlib
import re

import pytest

from helpers import ROOT

# From the bottom up. A part may use its own layer and those below. What is not listed is at the
# bottom.
LAYERS = [
    "_native",
    "graph",
    "_torch",
    "_compiler",
    "ops",
    "_tables",
    "io _models",
    "pickled nn dgl embedding distributed mindspore torchrec transforms scatter",
    "_accelerate",
    "_patch rowfold",
    "cli __main__",
]
LEVELS = {part: level for level, layer in enumerate(LAYERS, 1) for part in layer.split()}

BACK_ENDS = ["reference", "cpu", "cuda", "ascend", "reorder", "sampling"]
MAY_INCLUDE = {
    "rowfold": [],
    "core": ["rowfold"],
    **{name: ["rowfold", "core"] for name in BACK_ENDS},
    "capi": ["rowfold", "core", "reorder"],
    "bindings": ["rowfold", "core", "reorder", "sampling", "ascend"],
}


def read_imports(sources):
    """Each (module, what it imports of rowfold), inside functions too."""
    edges = set()
    for module, source in sources.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                edges |= {(module, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                edges |= {(module, name if name in sources else node.module) for name in names}
    return {(module, used) for module, used in edges if used in sources}


def part_of(module):
    return module.removeprefix("rowfold.").partition(".")[0]


def cycle_in(edges):
    sorter = graphlib.TopologicalSorter()
    for user, used in edges:
        if user != used:
            sorter.add(user, used)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return [" <- ".join(error.args[1])]
    return []


def faults_of(imports):
    def level(module):
        return LEVELS.get(part_of(module), 0)

    upward = [f"{user} imports {used}" for user, used in imports if level(used) > level(user)]
    return upward or cycle_in(imports) or cycle_in({tuple(map(part_of, edge)) for edge in imports})


@pytest.fixture(scope="module")
def imports():
    sources = {"rowfold._core": ""}
    for path in (ROOT / "python" / "rowfold").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / "python").with_suffix("").parts)
        sources[name.removesuffix(".__init__")] = path.read_text(encoding="utf-8")
    return read_imports(sources)


def test_python_imports_run_one_way(imports):
    assert faults_of(imports) == []


def test_only_one_part_touches_the_extension(imports):
    assert {part_of(user) for user, used in imports if used == "rowfold._core"} == {"_native"}


@pytest.mark.parametrize(
    "sources",
    [
        {"rowfold.graph": "def f():\n from rowfold.ops import g", "rowfold.ops": ""},
        {"rowfold._new": "import rowfold", "rowfold": ""},
        {"rowfold.nn.a": "from rowfold.nn import b", "rowfold.nn.b": "import rowfold.nn.a"},
        {
            "rowfold.nn.a": "import rowfold.dgl.a",
            "rowfold.dgl.a": "import rowfold.nn.b",
            "rowfold.nn.b": "",
        },
    ],
    ids=["upward", "unlisted", "a cycle of modules", "a cycle of parts"],
)
def test_a_wrong_import_is_found(sources):
    assert len(faults_of(read_imports(sources))) == 1


def test_includes_run_one_way():
    includes = set()
    for top in (ROOT / "include", ROOT / "src"):
        for path in top.rglob("*"):
            if path.suffix in (".h", ".cpp", ".cuh", ".cu"):
                found = re.findall(r'(?m)^#include "(\w+/.+)"', path.read_text(encoding="utf-8"))
                includes |= {(path.relative_to(top).as_posix(), header) for header in found}
    assert ("core/graph.cpp", "rowfold/graph.h") in includes

    def is_allowed(file, header):
        user, used = file.partition("/")[0], header.partition("/")[0]
        return used == user or used in MAY_INCLUDE[user] or used not in MAY_INCLUDE

    assert [pair for pair in sorted(includes) if not is_allowed(*pair)] == []
    assert cycle_in(includes) == []

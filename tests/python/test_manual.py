"""The README and docs/: every example runs, and every link and name leads somewhere."""

import functools
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch_geometric.nn import GCN

import rowfold as rf
import rowfold.distributed as rd
from manual import PAGES, ROOT, pages_for, run_page
from manual.checking import make_targets
from manual.pages import prose_of
from rowfold.cli.generate import generate_graph
from rowfold.io import write_npz

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The files that the examples take a reader to have."""
    folder, data = tmp_path_factory.mktemp("files"), generate_graph(300, 10)
    write_npz(folder / "graph.npz", data)
    nodes = np.arange(data.num_nodes)
    for name, header, columns in (
        ("edges.csv", "source,target", data.edge_index),
        ("x.csv", ",".join(["node", *(f"x{i}" for i in range(data.x.shape[1]))]), [nodes, data.x]),
        ("y.csv", "node,label", [nodes, data.y]),
    ):
        np.savetxt(
            folder / name, np.column_stack([*columns]), "%g", ",", header=header, comments=""
        )
    return folder


def names_for(page):
    """What a page's examples use and do not make. NeighborLoader itself would need pyg-lib."""
    batch = SimpleNamespace(
        x=torch.randn(7, 16),
        edge_index=torch.tensor([[2, 3, 4, 5, 6], [0, 1, 2, 3, 3]]),
        batch_size=2,
        num_sampled_nodes=[2, 2, 3],
        num_sampled_edges=[2, 3],
    )
    return {"README.md": {"model": GCN(16, 16, 2)}, "docs/pyg.md": {"batch": batch}}.get(page, {})


@pytest.mark.parametrize("page", pages_for("main"))
def test_the_examples_run(page, files, tmp_path):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    printed = run_page(page, "main", tmp_path, names_for(page))
    if page == "docs/distributed.md":
        first, second = map(float, re.findall(r"accuracy of all ranks: (\S+)", printed))
        assert first == second > 0.3  # Chance is 1 in 8.


def test_the_other_environments_have_their_pages():
    assert all(pages_for(name) for name in ("dgl", "mindspore", "torchrec"))
    assert pages_for("c") == ["docs/c-and-cpp.md"], "scripts/test-install reads no other"


def marked(mark, language, code):
    return f"<!-- example: {mark} -->\n```{language}\n{code}\n```\n"


def excused(code, language="sh"):
    return marked("not run, as it is slow", language, code)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\n1 / 0\n```\n", "division by zero"),
        ("```sh\nrowfold reorder absent.npz out.npz\n```\n", r"ended with \[1\]"),
        ("```sh\nmake test\n```\n", "say why not"),
        ("```\nrowfold check\n```\n", "nothing runs"),
        ("1. A step:\n   ```python\n   pass\n   ```\n", "out of place"),
        (marked("not run", "python", "pass"), "not a known mark"),
        (marked("saved as a.py", "python", "pass"), "no later example uses"),
        ("```python\nprint(12)\n```\n" + marked("output", "text", "2"), "printed"),
        (excused("make tests"), "no target"),
        (excused("pip install '.[gpu]'"), "no extra"),
        (excused("pip install 'torchrec==0.1.*'"), "do not install"),
        (excused("cmake -DROWFOLD_TPU=ON"), "no option"),
        (excused("rowfold train --epoch-count 3"), "No such option"),
        (excused("rowfold bench --only sum maximum"), "maximum"),
        (excused("python benchmarks/threads.py --edges 3"), "2"),
        (excused("import rowfold as rf\nrf.quantize(x, bits=4)", "python"), "bits"),
    ],
)
def test_a_wrong_example_fails(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises((Exception, SystemExit, pytest.fail.Exception), match=complaint):
        run_page(tmp_path / "page.md", "main", tmp_path)


def test_make_does_not_take_a_folder_for_a_program():
    command = ["make", "--dry-run", "--what-if=src/cpu/attention.cpp", "test-python"]
    plan = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "pip install" in plan
    assert "attention.cpp" not in plan


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchors_of(path).count(anchor) == 1, f"{path.name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_of(PAGES[0])}


@each_page
def test_what_the_prose_names_exists(page):
    for code in re.findall(r"`([^`\n]+)`", prose_of(page)):
        for target in re.findall(r"\bmake ([a-z][\w-]*)", code):
            assert target in make_targets()
        if name := re.match(r"(?:help\()?(rf|rd)((?:\.\w+)+)", code):
            functools.reduce(getattr, name[2].split(".")[1:], {"rf": rf, "rd": rd}[name[1]])
        if re.fullmatch(r"(benchmarks|examples|include|python|scripts|src|tests)/[\w./*-]*", code):
            assert any(ROOT.glob(code.rstrip("/"))), code


def test_the_pages_that_the_source_names_exist():
    for folder in ("benchmarks", "examples", "include", "python", "scripts", "src"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in ("", ".py", ".h", ".cpp", ".cu", ".cuh", ".txt") and path.is_file():
                for page in re.findall(r"docs/[\w-]+\.md", path.read_text(encoding="utf-8")):
                    assert (ROOT / page).exists(), f"{path} names {page}"

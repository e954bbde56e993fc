"""A small file that claims a vast size is refused by name, and nothing is allocated for it."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from helpers import DATA

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")

SHARDS = DATA / "shards_v1"
MTX = "%%MatrixMarket matrix coordinate pattern general\n"
FITS_A_MACHINE = 200_000_000  # Nodes, at 4.8 GB: it is the cap that rules them out.
NO_MEMORY = "more memory than the"
# The cap is a gigabyte more than the interpreter has once all is loaded.
READ_EACH = """
import json, resource, sys
from pathlib import Path
import psutil, pyarrow.parquet, scipy.sparse
import rowfold as rf
from rowfold.io.shards import read_shard
from rowfold.cli.training.checkpoint import Checkpoints

def read(path):
    if path.name == "checkpoint":
        return Checkpoints(path, 1, {}).load()
    if path.is_dir():
        return read_shard(path, 0, 2)
    if path.name.startswith("features"):
        return rf.read_graph(path.with_name("good.csv"), features=path)
    return rf.read_graph(path)

folder, outcomes = Path(sys.argv[1]), {}
rf.set_num_threads(1)
pyarrow.set_cpu_count(1)
pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # Others reserve addresses by the gigabyte.
cap = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in [*folder.iterdir(), folder / "good.csv"]:
    try:
        outcomes[path.name] = f"{read(path).num_edges} edges"
    except ValueError as error:
        outcomes[path.name] = str(error)
print(json.dumps(outcomes))
"""


def npy(shape, dtype="<i8"):
    """A header, with next to nothing behind it."""
    file = io.BytesIO()
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(64)


def zipped(unpacked_size=None, **members):
    """`unpacked_size` is what the directory says of the last member, as a bomb's would."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            with archive.open(f"{name}.npy", "w") as member:
                member.write(content) if isinstance(content, bytes) else np.save(member, content)
        if unpacked_size:
            archive.filelist[-1].file_size = unpacked_size
    return file.getvalue()


def graph(**members):
    return zipped(**{"edge_index": np.array([[0], [1]])} | members)


def bomb(compress, piece=b"0 1\n"):
    """Gigabytes in two megabytes: streams may be joined."""
    stream = compress(piece * ((1 << 22) // len(piece)))
    return stream * ((1 << 21) // len(stream))


def parquet(claimed_rows):
    def varint(number):
        groups = [(2 * number >> shift) & 0x7F for shift in range(0, (2 * number).bit_length(), 7)]
        return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])

    rows, file = 12345, io.BytesIO()
    pq.write_table(pa.table({"source": [0] * rows, "target": [1] * rows}), file)
    whole = file.getvalue()
    start = len(whole) - 8 - struct.unpack("<I", whole[-8:-4])[0]
    footer = whole[start:-8].replace(varint(rows), varint(claimed_rows))
    return whole[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1"


def shards(folder, manifest=(), **members):
    shutil.copytree(SHARDS, folder)
    content = json.loads((folder / "shards.json").read_text()) | dict(manifest)
    with np.load(path := min(folder.glob("*.npz"))) as archive:
        changed = zipped(**dict(archive) | members)
    content["shards"][0]["bytes"] = path.write_bytes(changed)
    (folder / "shards.json").write_text(json.dumps(content))


def checkpoint(folder):
    folder.mkdir()
    (folder / "checkpoint.pt").write_bytes(zipped(1 << 40, data=bytes(8)))


SPARSE = {"x_data": [1.0], "x_indices": [0], "x_indptr": [0, 1, 1]}
NO_BLOCKS = {"indices": np.empty(0, int), "indptr": [0, 0], "data": np.empty((0, 10**6, 10**6))}
WIDE = "id," + ",".join(f"f{i}" for i in range(30_000)) + "\n" + "0,1\n" * 30_000
# Each makes a file's content, or with an argument, a directory.
CASES = {
    "entries.mtx": (lambda: MTX + f"2 2 {10**17}\n1 1\n", "seems to be cut off"),
    "rows.mtx": (lambda: MTX + f"{10**17} 2 1\n1 1\n", "nodes are too many"),
    "columns.mtx": (lambda: MTX + f"2 {FITS_A_MACHINE} 1\n1 1\n", NO_MEMORY),
    "digits.mtx": (lambda: MTX + f"2 2 {'9' * 5000}\n1 1\n", "expected the counts"),
    "nodes.graph": (lambda: f"{FITS_A_MACHINE} 0\n", NO_MEMORY),
    "edges.graph": (lambda: f"2 {10**17}\n2\n1\n", "seems to be cut off"),
    "weights.graph": (lambda: f"2 1 10 {10**17}\n2\n1\n", "numbers about the node"),
    "nodes.gr": (lambda: f"p sp {FITS_A_MACHINE} 0\n", NO_MEMORY),
    "edges.gr": (lambda: f"p sp 2 {10**17}\na 1 2\n", "seems to be cut off"),
    "snap.txt": (lambda: f"# Nodes: 2 Edges: {10**17}\n0 1\n", "seems to be cut off"),
    "konect.txt": (lambda: f"% bip\n% 1 2 {FITS_A_MACHINE}\n1 1\n", NO_MEMORY),
    "features.csv": (lambda: WIDE, f"30,001 rows of 30,001 columns .* {NO_MEMORY}"),
    "text.gz": (lambda: bomb(gzip.compress), f"the unpacked contents .* {NO_MEMORY}"),
    "text.xz": (lambda: bomb(lambda text: lzma.compress(text, preset=0)), NO_MEMORY),
    "zeros.bz2": (lambda: bomb(bz2.compress, b"\0"), NO_MEMORY),
    "lines.gz": (lambda: gzip.compress(b"0 1\n" * (1 << 20), 1) * 64, f"lines .* {NO_MEMORY}"),
    "rows.parquet": (lambda: parquet(10**12), f"1,000,000,000,000 rows .* {NO_MEMORY}"),
    "features.parquet": (lambda: parquet(10**9), NO_MEMORY),
    "header.npz": (lambda: zipped(edge_index=npy((2, 10**15))), "edge_index is cut off or dam"),
    "overflow.npz": (lambda: zipped(edge_index=npy((2**40, 2**40))), "cut off or damaged"),
    "no_width.npz": (lambda: graph(node_ids=npy((10**12,), "<U0")), "node_ids is cut off or dam"),
    "long_header.npz": (
        lambda: graph(x=b"\x93NUMPY\2\0\xff\xff\xff\xff"),
        "x is cut off or damaged",
    ),
    "bomb.npz": (lambda: zipped(1 << 40, edge_index=npy((2, 10**9))), NO_MEMORY),
    "no_array.npz": (lambda: zipped(1 << 40, edge_index=bytes(99)), NO_MEMORY),
    "num_nodes.npz": (lambda: graph(num_nodes=FITS_A_MACHINE), NO_MEMORY),
    "largest_id.npz": (lambda: zipped(edge_index=[[0], [FITS_A_MACHINE]]), NO_MEMORY),
    "no_labels.npz": (lambda: graph(y=np.empty((10**15, 0))), "nodes are too many"),
    "x_shape.npz": (lambda: graph(**SPARSE, x_shape=[2, 10**12]), f"one node .* {NO_MEMORY}"),
    "matrix.npz": (lambda: zipped(format="coo", shape=[2, FITS_A_MACHINE]), NO_MEMORY),
    "coords.npz": (
        lambda: zipped(format="coo", shape=[2, 2], data=[1], coords=np.empty((10**15, 0), int)),
        "coords does not have the shape",
    ),
    "blocks.npz": (lambda: zipped(format="bsr", shape=[10**6] * 2, **NO_BLOCKS), NO_MEMORY),
    "shard_parts": (lambda at: shards(at, {"parts": 10**15}), "but it lists 2 shards"),
    "shard_nodes": (lambda at: shards(at, {"nodes": 10**15}), "but its shards have"),
    "shard_rows": (lambda at: shards(at, rows=npy((2, 10**15))), "rows is cut off or damaged"),
    "shard_counts": (lambda at: shards(at, halo_counts=[2**63 - 1] * 2), "lengths do not agree"),
    "checkpoint": (checkpoint, f"checkpoint.pt: its contents .* {NO_MEMORY}"),
}


def test_every_format_refuses_an_absurd_size_under_a_cap_on_memory(tmp_path):
    """In one test, so that workers do not each start the process."""
    (tmp_path / "good.csv").write_text("0,1\n")
    for name, (make, _) in CASES.items():
        if "." not in name:
            make(tmp_path / name)
            continue
        content = make()
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-c", READ_EACH, tmp_path]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stderr
    outcomes = json.loads(child.stdout)
    assert outcomes.pop("good.csv") == "1 edges"
    unclear = {
        name: outcome
        for name, outcome in outcomes.items()
        if not re.match(f"{re.escape(str(tmp_path / name))}.*{CASES[name][1]}", outcome)
    }
    assert (unclear, outcomes.keys()) == ({}, CASES.keys())

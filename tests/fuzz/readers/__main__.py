"""python tests/fuzz/readers TARGET CORPUS [libFuzzer's options]"""

import resource
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).resolve().parents[1]))

import readers

name, corpus = sys.argv[1], Path(sys.argv[2])
WATCHED = ["rowfold", "readers"]
with atheris.instrument_imports(include=WATCHED, enable_loader_override=False):
    import rowfold.io.edges.edge_list
    import rowfold.io.edges.line_formats
    import rowfold.io.limits
    import rowfold.io.nodes.features

    target, seeds = readers.load(name)

# The readers are told of little memory, so an allocation that meets the real cap went unchecked.
rowfold.io.limits.memory_limit = lambda: 1 << 24
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
rowfold.set_num_threads(1)


def run(data):
    folder = tempfile.mkdtemp()
    try:
        target(data, Path(folder))
    finally:
        shutil.rmtree(folder)


corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)
atheris.Setup([sys.argv[0], *sys.argv[2:]], run)
atheris.Fuzz()

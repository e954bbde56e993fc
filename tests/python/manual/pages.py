"""Reading the pages: their examples, and the prose between them."""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENTS = ("main", "dgl", "mindspore", "torchrec", "c")

_BLOCK = re.compile(r"^(?:<!-- example: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.M | re.S)
_CLAUSE = re.compile(
    rf"in (?P<environment>{'|'.join(ENVIRONMENTS)})"
    r"|saved as (?P<file>\S+)"
    r"|not run, as (?P<excuse>.+)"
)


@dataclass(frozen=True)
class Example:
    place: str
    language: str
    code: str
    environment: str = "main"
    file: str | None = None
    excuse: str | None = None
    output: str = ""

    def commands(self):
        """The words of each command, less the variables that are set for it."""
        for line in re.split(r"\n|&&", self.code.replace("\\\n", "")):
            words = shlex.split(line, comments=True)
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            if words:
                yield words


def prose_of(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def examples_of(page):
    """Raises ValueError for whatever would otherwise be passed over."""
    if stray := re.search(r"(```|~~~|<!-- example).*", prose_of(page)):
        raise ValueError(f"{page.name}: a block or its comment is out of place: {stray[0]}")
    text, examples = page.read_text(encoding="utf-8"), []
    for block in _BLOCK.finditer(text):
        mark, language, code = block.groups()
        line = text[: block.start(3)].count("\n")
        example = Example(f"{page.name}:{line}", language, code)
        if mark == "output":
            examples[-1] = replace(examples[-1], output=code)
        elif mark or language != "text":
            examples.append(_marked(example, mark.split("; ") if mark else []))
    for index, example in enumerate(examples):
        later = [each for each in examples[index + 1 :] if not each.excuse]
        if example.file and not any(_uses(each, example.file) for each in later):
            raise ValueError(f"{example.place}: no later example uses {example.file}")
    return examples


def _marked(example, clauses):
    for clause in clauses:
        if not (found := _CLAUSE.fullmatch(clause)):
            raise ValueError(f"{example.place}: {clause!r} is not a known mark")
        example = replace(example, **{found.lastgroup: found[found.lastgroup]})
    if not (example.language in ("python", "sh") or example.file or example.excuse):
        raise ValueError(
            f"{example.place}: nothing runs a block of {example.language or 'no kind'}"
        )
    return example


def _uses(example, file):
    return ("cmake " if file == "CMakeLists.txt" else file) in example.code


def pages_for(environment):
    """The names of the pages that have an example for it."""
    return [
        page.relative_to(ROOT).as_posix()
        for page in PAGES
        if any(example.environment == environment for example in examples_of(page))
    ]

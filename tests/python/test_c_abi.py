"""A program compiled against an earlier rowfold.h still runs: its declarations are unchanged."""

import re

import pytest

from helpers import DATA, ROOT

HEADER = ROOT / "include" / "rowfold" / "rowfold.h"
RELEASED = dict(line.split(": ", 1) for line in (DATA / "c_abi.txt").read_text().splitlines())

# A pragma is left in, and so refused, since it could change the layout of the structs.
_NOT_DECLARATIONS = re.compile(
    r"/\*.*?\*/|//[^\n]*|^#ifdef __cplusplus.*?^#endif|^# *(?!pragma)(?:\\\n|[^\n])*", re.S | re.M
)


def declarations(header):
    text = _NOT_DECLARATIONS.sub("", header)
    facts = {}
    for declaration in re.findall(r"(?:[^;{]|\{.*?\})+", " ".join(text.split())):
        facts.update(_declared(declaration.strip()))
    return facts


def _declared(text):
    if match := re.fullmatch(r"ROWFOLD_API (.+) (\w+)\( ?(.*)\)", text):
        result, name, parameters = match.groups()
        types = [re.sub(r" \w+$", "", parameter) for parameter in parameters.split(", ")]
        return {name: f"{result} ({', '.join(types)})"}
    if match := re.fullmatch(r"enum \{ (.*?),? \}", text):
        return _enumerators(match[1].split(", "))
    # Callers allocate the structs, so the whole list of fields is one fact: none may be added.
    if match := re.fullmatch(r"typedef (.+) (\w+)", text):
        return {match[2]: match[1]}
    raise ValueError(f"{HEADER.name} has a kind of declaration that is not pinned yet: {text}")


def _enumerators(items):
    values, value = {}, -1
    for item in items:
        name, _, given = item.partition(" = ")
        value = int(given, 0) if given else value + 1
        values[name] = str(value)
    return values


def broken_by(header):
    found = declarations(header)
    return [name for name, declared in RELEASED.items() if found.get(name) != declared]


def test_nothing_released_has_changed():
    assert broken_by(HEADER.read_text()) == []


@pytest.mark.parametrize(
    ("old", "new", "broken"),
    [
        ("int64_t rows;\n  int64_t dim;", "int64_t dim;\n  int64_t rows;", ["rowfold_table"]),
        ("int64_t num_cols;", "int64_t num_cols;\n  int32_t more;", ["rowfold_csr"]),
        ("  ROWFOLD_POOL_NONE", "  ROWFOLD_POOL_MAX, ROWFOLD_POOL_NONE", ["ROWFOLD_POOL_NONE"]),
        ("(int threads)", "(int64_t threads)", ["rowfold_set_num_threads"]),
        ("typedef int32_t rowfold_dtype", "typedef int8_t rowfold_dtype", ["rowfold_dtype"]),
        ("ROWFOLD_API const char* rowfold_version(void);", "", ["rowfold_version"]),
        ("(int threads)", "(int count)", []),
        ("  ROWFOLD_INT8\n", "  ROWFOLD_INT8, ROWFOLD_UINT8\n", []),
    ],
)
def test_a_change_is_named(old, new, broken):
    assert old in HEADER.read_text()
    assert broken_by(HEADER.read_text().replace(old, new)) == broken

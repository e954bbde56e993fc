"""From a file's bytes to text whose lines end in LF, and its comments."""

import io
import re

from bs4 import UnicodeDammit
from xopen import xopen

from rowfold.io.errors import damage
from rowfold.io.limits import check_memory, memory_limit

Comments = list[tuple[int, str]]
"""Each comment, after its line's number."""

# A spreadsheet's error value starts with # too, but stands for a missing cell.
SPREADSHEET_ERROR = r"#(N/A|NV|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)"
COMMENT = rf"(?!{SPREADSHEET_ERROR})(#|%|//|```)"
LONE_MARK = r"(#+|%+|//)(?!\S)"  # A comment where ids are known to be names, as #python may be.
_COPIES_OF_TEXT = 3  # The text, its cells, and the columns that are taken from those.
_BYTES_PER_LINE = 48  # At least: its number, offsets for it and its cells, and their values.
# Files that people try, and what to tell them.
_NOT_TABLES = {
    rb"\x80[\x02-\x05]": "a pickle, and pickles are never loaded",
    rb"\x93NUMPY": "a single NumPy array: save it with numpy.savez, as edge_index",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or an archive: save the table as CSV",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive: unpack it first",
    rb"\s*<(\?xml|!DOCTYPE|html|graphml|gexf)": "XML or HTML, which is not a format that is read",
    rb'\s*(\{\s*"|\[\s*[\[{])': "JSON, which is not a format that is read",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the file that it stands for",
}


def as_text(content: bytes, encoding: str | None, notes: list[str]) -> str:
    whole = io.BytesIO()
    with damage("the compressed stream"), xopen(io.BytesIO(content), "rb", threads=0) as stream:
        # A piece at a time, since a small file can hold more than any memory does.
        while whole.write(stream.read(1 << 22)):
            check_memory(whole.tell() * _COPIES_OF_TEXT, "the unpacked contents")
    content = whole.getvalue()
    for start, what in _NOT_TABLES.items():
        if re.match(start, content):
            raise ValueError(f"this is {what}")
    # By a fixed rule: the option, a byte-order mark, and then these. Latin-1 takes any bytes, so
    # the library never gets as far as its statistical guess.
    fallbacks = ["utf-8", "windows-1252", "iso-8859-1"]
    decoded = UnicodeDammit(content, [encoding] if encoding else [], user_encodings=fallbacks)
    text = decoded.unicode_markup or ""
    if decoded.original_encoding in fallbacks[1:]:
        notes.append(f"the file is not UTF-8, and was read as {decoded.original_encoding}")
    # Joining files leaves byte-order marks in the middle, and Python's csv module may write CR CR.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise ValueError(
            f"line {line}: a zero byte: cut off, damaged, or text that needs --encoding"
        )
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if not text.endswith("\n"):
        notes.append("the last line has no line end: check that the file is not cut off")
    if len(text) * _BYTES_PER_LINE > memory_limit():  # Otherwise counting is a waste of time.
        lines = text.count("\n")
        check_memory(2 * len(text) + lines * _BYTES_PER_LINE, f"{lines:,} lines")
    return text


def without_comments(text: str, mark: str) -> tuple[str, Comments]:
    """`text` with the lines that start with the pattern `mark` emptied, outside quoted cells."""
    comments: Comments = []
    line = quotes = done = 0

    def take(found: re.Match[str]) -> str:
        nonlocal line, quotes, done
        line += found.string.count("\n", done, found.start()) + 1
        quotes += found.string.count('"', done, found.start())
        done = found.end()
        if quotes % 2:
            quotes += found[0].count('"')
            return found[0]
        comments.append((line, found[0].strip()))
        return "\n"

    # Most files have comments only at the top, so the search stops after the last possible one.
    if (last := max(text.rfind(start) for start in "#%/`c" if start in mark)) < 0:
        return text, []
    end = text.find("\n", last) + 1 or len(text)
    return re.sub(rf"\n[ \t]*(?:{mark}).*", take, "\n" + text[:end])[1:] + text[end:], comments

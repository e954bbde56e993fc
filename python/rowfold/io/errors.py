"""How the readers word their complaints and notes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Locate = Callable[[int], str]
"""From a cell's index to where it is in the file, such as "line 7"."""

LISTED_ONCE = "the file lists each undirected edge once; --both-directions adds the reverse"
_SHOWN_CHARACTERS = 40


class TooLargeError(ValueError):
    """A file claims more memory than the process may use."""


@contextmanager
def naming(subject: str | os.PathLike[str]) -> Iterator[None]:
    """Put `subject`, usually a file's name, before any complaint."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(subject)}: {error}") from None
    except MemoryError as error:
        raise MemoryError(f"{os.fspath(subject)}: {str(error) or 'it is too large'}") from None


@contextmanager
def damage(subject: str) -> Iterator[None]:
    """Around a library's reader, each of which has its own exceptions for a bad file."""
    try:
        yield
    except (MemoryError, TooLargeError):
        raise
    except Exception as error:
        raise ValueError(f"{subject} is cut off or damaged: {error!s:.300}") from None


def shown(value: object) -> str:
    """A cell, quoted for a message."""
    text = str(value)
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def refuse(wrong: NDArray[np.bool_], cells: Any, at: Locate, problem: str) -> None:
    """Raise ValueError for the first cell that is `wrong`; `problem` has {} for the cell."""
    if wrong.any():
        index = int(wrong.argmax())
        raise ValueError(f"{at(index)}: {problem.replace('{}', shown(cells[index]), 1)}")

"""Sizes that a file merely claims are checked before anything is allocated for them."""

import sys

from rowfold._native import runtime
from rowfold.io.errors import TooLargeError

# A plan's offsets, its transpose's, and the node's id.
_BYTES_PER_NODE = 24
_BYTES_PER_CELL = 4  # At least: an offset, or a number.


def memory_limit() -> int:
    """The least of the machine's memory, a container's share and any cap on the process."""
    limits = [runtime.physical_memory()]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(cap)[0] for cap in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def check_memory(needed: int, what: str) -> None:
    """Raise ValueError if `needed` bytes could never be had."""
    if needed > (limit := memory_limit()):
        raise TooLargeError(
            f"{what} need at least {needed / 1e9:,.1f} GB, more memory than the "
            f"{limit / 1e9:,.1f} GB that this process may use"
        )


def check_cells(rows: int, width: int) -> None:
    check_memory(rows * width * _BYTES_PER_CELL, f"{rows:,} rows of {width:,} columns")


def check_node_count(count: int) -> None:
    if count >= 2**31:
        raise ValueError(f"{count:,} nodes are too many: a graph has fewer than 2^31")
    check_memory(count * _BYTES_PER_NODE, f"{count:,} nodes")

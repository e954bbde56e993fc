"""Keys: how a plan passes through interfaces that take only arrays, as torch's and MindSpore's do.

A key is an int64 array of one element. Its value finds the plan, and its memory keeps the plan
alive, so a plan lives exactly as long as something can still ask for it.
"""

import itertools
import os

import numpy as np
import numpy.typing as npt

from rowfold import _core
from rowfold._native.arrays import Array, Arrays
from rowfold._native.plans import Plan

# A variant is a set of these bits. The two commute, so their order does not matter.
SELF_LOOPS = 1
REVERSED = 2


def _restart_numbers() -> None:
    # From a random start, so that no other process's key can find a plan here.
    global _numbers
    _numbers = itertools.count(int.from_bytes(os.urandom(8), "little") >> 2)


_numbers: "itertools.count[int]"
_restart_numbers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_numbers)


class _KeyMemory(bytearray):
    __slots__ = ("hold",)
    hold: _core.Hold


def register(plan: Plan) -> npt.NDArray[np.int64]:
    """The first key to `plan`."""
    number = next(_numbers)
    return _key(number, _core.add_graph(number, plan))


def make(number: int) -> npt.NDArray[np.int64]:
    """A new key to a registered plan that is still alive."""
    return _key(number, _core.hold_graph(number))


def _key(number: int, hold: _core.Hold) -> npt.NDArray[np.int64]:
    memory = _KeyMemory(8)
    memory.hold = hold
    key = np.frombuffer(memory, np.int64)
    key[0] = number
    return key


def find(key: Array) -> Plan:
    plan = _core.find_graph(key.item())
    if plan is None:
        raise RuntimeError(
            "this graph's plan no longer exists. A program exported with a rowfold.Graph works "
            "only while that Graph lives: export it with edge_index as an input instead"
        )
    return plan


def variant_of(plan: Plan, variant: int, arrays: Arrays) -> Plan:
    """The plan of a variant, built now if this is its first use."""
    if variant & SELF_LOOPS:
        plan = plan.with_self_loops(arrays.context())
    return plan.reversed() if variant & REVERSED else plan

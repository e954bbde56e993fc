"""Giving back the memory that rowfold keeps between calls."""

import sys

from rowfold._native import runtime


def empty_cache() -> None:
    """Drop the plans that layers have cached, and return pooled buffers to the system."""
    if sys.modules.get("torch"):
        from rowfold._torch import plan_cache

        plan_cache.clear()
    runtime.empty_pool()

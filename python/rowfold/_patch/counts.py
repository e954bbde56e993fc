"""How often each supplied function has run in this process, outside compiled code."""

from collections import Counter

import torch

calls: Counter[str] = Counter()


def count(name: str) -> None:
    if not torch.compiler.is_compiling():
        calls[name] += 1

"""A model around any function, and what shows that rowfold's code ran within it."""

import contextlib
import copy
from unittest import mock

import torch

import rowfold as rf
from helpers import assert_close, with_gradients
from rowfold._native import calls


class Around(torch.nn.Module):
    """Its `forward` is `function(self, *args)`. Its parameter makes every call count as large."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function, self.wide = function, torch.nn.Parameter(torch.empty(0, 1 << 22))
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.function(self, *args)


def accelerated(function, **attributes):
    return rf.accelerate(Around(function, **{"unused": torch.nn.Dropout(), **attributes}))


def pair_around(function, **attributes):
    ours = accelerated(function, **attributes)
    return ours, rf.restore(copy.deepcopy(ours))


@contextlib.contextmanager
def spying(name, owner=calls):
    with mock.patch.object(owner, name, wraps=getattr(owner, name)) as spy:
        yield spy


def assert_same(ours, stock, *args, ulps=512):
    assert_close(with_gradients(ours, *args), with_gradients(stock, *args), ulps=ulps)

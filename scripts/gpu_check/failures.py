"""A pytest plugin that prints each failure at once, so that a run which is cut off names it."""

import os
import sys

import pytest


def pytest_runtest_logreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.__stdout__)


pytest_collectreport = pytest_runtest_logreport

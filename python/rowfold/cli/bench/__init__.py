"""Benchmarks against other libraries, as `rowfold bench` runs them.

A family turns a graph into cases (`case`); `runner` checks, times and reports every case alike.
`settings`, `workloads` and `device` do not load torch on import, so that `--help` is instant.
"""

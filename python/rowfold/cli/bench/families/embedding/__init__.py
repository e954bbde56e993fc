"""The embedding families, which take ids rather than graphs.

`runner` trains the `sides` on the `workloads`, under `check` and `timing`.
"""

"""The embedding families, which take ids rather than graphs.

`steps` trains the `sides` on the `workloads`, under `check` and `timing`.
"""

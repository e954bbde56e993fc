"""The installed build's test of itself, as `rowfold check` runs it.

`operations` and `embedding` list what to compute, and `targets` where; `runner` compares each with
the reference.
"""

"""Full-graph node classification, as `rowfold train` runs it.

`recipes`, `task` and `result` do not import torch, so the command line can check its input first.
"""

"""Peers that run in processes of their own, and take their turns on request.

DGL needs an older torch, and a whole MKL would clash with the part that is linked into torch.
`client` and `peers` are the benchmark's half. The rest runs in a worker, without rowfold's kernels.
"""

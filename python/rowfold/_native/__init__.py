"""The only code that touches the extension module.

Each function here allocates its outputs, hands the arrays over, and returns. There is no autograd.
The modules whose names begin with `torch_` import torch, and load when the first tensor arrives.
"""

"""Rough times, for choosing between programs. The unit is the addition of one number."""

from rowfold._compiler.ir import Value

# Summing a number into a source while sweeping by target.
SLAB = 8
# Calling one of torch's operators, and starting a sweep, whatever their sizes.
STEP, SWEEP = 50_000, 300_000
_COSTS = {
    **dict.fromkeys(("expand", "cut", "detach"), 0),
    **dict.fromkeys(("exp", "log", "sigmoid", "silu", "silu_slope", "softplus_slope"), 4),
    **dict.fromkeys(("tanh", "erf", "softplus", "expm1", "log1p", "pow", "random"), 7),
}


def of(x: Value) -> int:
    """For one row of `x`."""
    if x.op == "product":
        return x.width * int(x.attrs[0]) // 6
    return _COSTS.get(x.op, 1) * max(value.width for value in (x, *x.args))

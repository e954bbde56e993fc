"""Optional dependencies, and the error that names the extra which brings them."""

import importlib.util
import warnings

_MODULES = {
    "torch": ("torch", "torch_geometric"),
    "cli": ("typer", "rich", "scipy", "psutil", "pyarrow", "bs4", "xopen", "matplotlib"),
    "metis": ("pymetis",),
}


def require(extra: str, purpose: str, only: tuple[str, ...] = ()) -> None:
    """Raise ImportError unless every package of `extra`, or each one in `only`, is installed."""
    missing = [name for name in only or _MODULES[extra] if importlib.util.find_spec(name) is None]
    if missing:
        raise ImportError(
            f"{purpose} needs {', '.join(missing)}. Install with: pip install 'rowfold[{extra}]'"
        )


def hide_deprecations() -> None:
    """For the commands. PyG uses what torch has deprecated, and their user cannot change that."""
    for category in (FutureWarning, DeprecationWarning):
        warnings.filterwarnings("ignore", category=category, module=r"torch(_geometric)?\b")

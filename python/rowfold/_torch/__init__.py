"""The torch operators and their gradients. They take only tensors and scalars, and know no PyG."""

# Loading any part registers every operator, so that an exported program finds all that it calls.
from rowfold._torch import functions, plans  # noqa: F401

"""What a pickled model may name besides its layers. These are not meant to be called."""

from rowfold._system.extras import require
from rowfold._system.public import publish

require("torch", "Loading an accelerated model", only=("torch",))

from rowfold._models.classes import new_model, resume_model  # noqa: E402

__all__ = ["new_model", "resume_model"]
publish(__name__, __all__)

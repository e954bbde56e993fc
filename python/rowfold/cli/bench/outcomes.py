"""What becomes of a case that cannot run, or that goes wrong."""

import traceback
from collections.abc import Iterable, Iterator

from rowfold._system.memory import is_out_of_memory
from rowfold.cli.bench.case import NotApplicableError, Row
from rowfold.cli.bench.check import MismatchError
from rowfold.cli.bench.settings import Settings


def guarded(rows: Iterable[Row], place: str, settings: Settings) -> Iterator[Row]:
    """`rows`, which are measured as they are drawn. If they stop short, a last one says why."""
    try:
        yield from rows
    except NotApplicableError as reason:
        yield {"skipped": str(reason)}
    except Exception as error:
        if is_out_of_memory(error):
            yield {"skipped": "it ran out of memory"}
        elif settings.keep_going:
            traceback.print_exc()
            yield {"skipped": f"it failed: {type(error).__name__}: {error}", "failed": True}
        elif isinstance(error, MismatchError):
            raise MismatchError(f"{place}: {error}") from None
        else:
            raise

"""One clear error for whatever a format's library raises on a damaged file."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from jlpae._support.errors import InputError
from jlpae._support.threads import FILTERS_LOCK


@contextlib.contextmanager
def opening(path: Path, kind: str) -> Iterator[None]:
    """Wrap a call into a library. Its remarks on styles and old layouts are of no use here."""
    try:
        with FILTERS_LOCK, warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, PermissionError, ImportError, MemoryError):
        raise
    except Exception as error:  # each library has its own kinds
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as {kind}: {cause}.") from error

"""Warnings and checks of arguments, shared by all layers."""

import contextlib
import importlib
import math
import numbers
import threading
import warnings
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

# scikit-learn's checks and searches swap the process's warning filters, and then put back what they
# found. Two threads that overlap leave one's filters behind for good, so such calls hold this lock.
FILTERS_LOCK = threading.RLock()


class InputError(ValueError):
    """What the user gave cannot be used. Any other error from a command is a bug of ours."""


class FitWarning(UserWarning):
    """A fit gave a model, but not quite the one that was asked for."""


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    """For a library's check of the user's input, whose own words say what is wrong."""
    try:
        with FILTERS_LOCK:
            yield
    except ValueError as error:
        raise InputError(str(error)) from error


@contextlib.contextmanager
def opening(path: object, kind: str, advice: str = "") -> Iterator[None]:
    """One clear error for whatever a format's library raises on a damaged file."""
    try:
        yield
    except (InputError, PermissionError, FileNotFoundError, ImportError, MemoryError):
        raise
    except Exception as error:  # each library has its own kinds
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as {kind}: {cause}. {advice}".strip()) from error


def warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=3)


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}: run pip install '.[{extra}]' in a clone of jlpae."
        ) from error


def check_integer(name: str, value: Any, *, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def check_number(
    name: str, value: Any, *, low: float = 0.0, high: float = math.inf, closed: bool = False
) -> None:
    """Require a finite number in (low, high], or in [low, high] if `closed`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (real and (low <= value if closed else low < value) and value <= high):
        limits = f"{'at least' if closed else 'above'} {low:g}"
        limits += f" and at most {high:g}" if high < math.inf else ""
        raise InputError(f"{name} must be a finite number {limits}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")

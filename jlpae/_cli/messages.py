"""What the command line tells its user."""

import contextlib
import sys
import warnings
from collections.abc import Iterator

from jlpae._support.errors import FitWarning

INTERRUPTED = 130  # the exit status after Ctrl-C, which Typer gives too


def say(message: str) -> None:
    """Write one line to standard error."""
    with contextlib.suppress(BrokenPipeError):  # nobody is listening, but the work may still count
        print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """One line, in which text from a file cannot send codes to the terminal."""
    return "".join(c if c.isprintable() else " " for c in " ".join(text.splitlines()))


@contextlib.contextmanager
def only_our_warnings() -> Iterator[None]:
    """The remarks of the formats' libraries, on styles and old layouts, are of no use here."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("always", FitWarning)
        yield


def cytometry_steps(compensated: bool, cofactor: float) -> str:
    steps = {"compensation for spillover": compensated, f"arcsinh(x / {cofactor:g})": cofactor}
    return " and ".join(filter(steps.get, steps))

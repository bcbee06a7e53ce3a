"""What the command line tells its user."""

import contextlib
import sys

INTERRUPTED = 130  # the exit status after Ctrl-C, which Typer gives too


def say(message: str) -> None:
    """Write one line to standard error."""
    with contextlib.suppress(BrokenPipeError):  # nobody is listening, but the work may still count
        print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """One line, in which text from a file cannot send codes to the terminal."""
    return "".join(c if c.isprintable() else " " for c in " ".join(text.splitlines()))


def cytometry_steps(compensated: bool, cofactor: float) -> str:
    steps = {"compensation for spillover": compensated, f"arcsinh(x / {cofactor:g})": cofactor}
    return " and ".join(filter(steps.get, steps))

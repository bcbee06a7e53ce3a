"""What the command line tells its user."""

import contextlib
import sys

INTERRUPTED = 130  # the exit status after Ctrl-C, which Typer gives too


def say(message: str) -> None:
    """Write one line to standard error. Text from a file cannot send codes to the terminal."""
    line = " ".join(message.splitlines())
    with contextlib.suppress(BrokenPipeError):  # nobody is listening, but the work may still count
        print("".join(c if c.isprintable() else " " for c in line), file=sys.stderr)

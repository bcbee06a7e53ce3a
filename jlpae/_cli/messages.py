"""What the command line tells its user."""

import sys


def say(message: str) -> None:
    """Write one line to standard error. Text from a file cannot send codes to the terminal."""
    line = " ".join(message.splitlines())
    print("".join(c if c.isprintable() else " " for c in line), file=sys.stderr)

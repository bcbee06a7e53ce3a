"""The command line. Only the commands' flags load at first, so that --help is instant."""

import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import typer

from jlpae._cli.app import app
from jlpae._cli.messages import INTERRUPTED, say
from jlpae._support.errors import InputError
from jlpae._support.signals import end_by, sigterm_as_ctrl_c

# The base of Typer's errors, which has a public name only in its newer versions.
_USAGE_ERROR: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__base__ is Exception)
_TRACEBACK = "--traceback"  # taken out here, so that it may stand anywhere
_MISTAKE, _BUG = 2, 70  # the latter is EX_SOFTWARE
_CLOSED_PIPE = 141  # as if by SIGPIPE, and not 1, which is the alert of `score`


def main() -> NoReturn:
    _keep_compilations()
    sys.unraisablehook = _unless_a_failed_write
    with sigterm_as_ctrl_c():
        status = run(sys.argv[1:])
    if status == INTERRUPTED:
        end_by(signal.SIGINT)
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line and status 2."""
    wants_traceback = _TRACEBACK in arguments
    arguments = [argument for argument in arguments if argument != _TRACEBACK]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        # Columns are matched by name on reading, and the estimators then get bare arrays.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        # The commands say this themselves, of the rows that they judge.
        warnings.filterwarnings("ignore", "The decoder is no better than PCA")
        try:
            return app(arguments or ["--help"], "jlpae", standalone_mode=False) or 0
        except SystemExit as error:  # Typer's answer to a closed pipe is status 1
            if isinstance(error.__context__, BrokenPipeError):
                return _CLOSED_PIPE
            raise
        except Exception as error:
            mistake = _as_mistake(error)
            if wants_traceback or mistake is None:
                traceback.print_exc()
            say(f"error: {mistake or 'This is a bug in jlpae. Please report the lines above.'}")
            return _BUG if mistake is None else _MISTAKE


def _as_mistake(error: Exception) -> str | None:
    """What the user can mend, or None if the fault is ours."""
    if isinstance(error, _USAGE_ERROR):
        return error.format_message()
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return f"There is not enough memory. {error}"
    return str(error) if isinstance(error, InputError | OSError | ImportError) else None


def _unless_a_failed_write(event: "sys.UnraisableHookArgs") -> None:
    """After the error that was reported, a library's half-written file fails again as it goes."""
    if not isinstance(event.exc_value, OSError | ValueError):  # the latter for a closed file
        sys.__unraisablehook__(event)


def _keep_compilations() -> None:
    """Turn on JAX's persistent cache, unless the user has set it up or it cannot be written."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    existing = next(path for path in [folder, *folder.parents] if os.access(path, os.F_OK))
    if folder.is_absolute() and existing.is_dir() and os.access(existing, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "jlpae"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")

"""The command line. Only the commands' flags load at first, so that --help is instant."""

import contextlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import lazy_loader
import typer

from jlpae._cli.app import app
from jlpae._support.errors import FitWarning, InputError
from jlpae._support.signals import end_by, sigterm_as_ctrl_c

__getattr__ = lazy_loader.attach(__name__, ["fitting", "inputs", "outputs"])[0]

# The base of Typer's errors, which has a public name only in its newer versions.
_USAGE_ERROR: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__base__ is Exception)
_MISTAKES = (_USAGE_ERROR, InputError, OSError, ImportError)  # what the user can mend
_TRACEBACK = "--traceback"  # taken out here, so that it may stand anywhere
_MISTAKE, _BUG = 2, 70  # the latter is EX_SOFTWARE
INTERRUPTED = 130  # the exit status after Ctrl-C, which Typer gives too
_CLOSED_PIPE = 141  # as if by SIGPIPE, and not 1, which is the alert of `score`


def main() -> NoReturn:
    # JAX's persistent cache, unless the user has set it up. JAX skips a folder that it cannot use.
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    if folder.is_absolute():
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "jlpae"))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    os.environ["MPLBACKEND"] = "agg"  # pictures go to files, also where a notebook has set its own
    # After the error that was reported, a library's half-written file fails again as it is dropped.
    sys.unraisablehook = lambda event: None
    with sigterm_as_ctrl_c():
        status = run(sys.argv[1:])
    if status == INTERRUPTED:
        end_by(signal.SIGINT)
    sys.exit(status)


def say(message: str) -> None:
    """Write one line to standard error."""
    with contextlib.suppress(BrokenPipeError):  # nobody is listening, but the work may still count
        print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """One line, in which text from a file cannot send codes to the terminal."""
    return "".join(c if c.isprintable() else " " for c in " ".join(text.splitlines()))


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. A user's mistake is one line and status 2."""
    wants_traceback = _TRACEBACK in arguments
    arguments = [argument for argument in arguments if argument != _TRACEBACK]
    # Other libraries' remarks, as on a workbook's styles, are of no use to a command's user.
    with warnings.catch_warnings(action="ignore"):
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        warnings.filterwarnings("default", category=FitWarning)
        warnings.filterwarnings("default", category=RuntimeWarning, module="jlpae")
        # The commands say this themselves, of the rows that they judge.
        warnings.filterwarnings("ignore", "The decoder is no better than PCA")
        try:
            return app(arguments or ["--help"], "jlpae", standalone_mode=False) or 0
        except SystemExit as error:  # Typer's answer to a closed pipe is status 1
            if isinstance(error.__context__, BrokenPipeError):
                return _CLOSED_PIPE
            raise
        except Exception as error:
            is_full = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
            is_mistake = is_full or isinstance(error, _MISTAKES)
            if wants_traceback or not is_mistake:
                traceback.print_exc()
            text = error.format_message() if isinstance(error, _USAGE_ERROR) else error
            text = f"There is not enough memory. {text}" if is_full else text
            say(f"error: {text if is_mistake else 'This is a bug in jlpae. Please report it.'}")
            return _MISTAKE if is_mistake else _BUG

"""Stopping in good order when a scheduler asks for it."""

import contextlib
import multiprocessing
import signal
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Let SIGTERM unwind the block as Ctrl-C would, and then end the process as it always does.

    A program with a handler of its own is left alone. So is a worker, which its pool ends so.
    """
    is_main = threading.current_thread() is threading.main_thread()
    is_worker = multiprocessing.parent_process() is not None
    if is_worker or not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            end_by(signal.SIGTERM)


def end_by(number: signal.Signals) -> None:
    """Die of the signal, so that a shell's loop or a scheduler sees what happened."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or absent
            stream.flush()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)

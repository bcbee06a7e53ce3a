"""Stopping in good order when a scheduler asks for it."""

import contextlib
import multiprocessing
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, unless the program has a handler of its own.

    A worker is left alone, since its pool sends SIGTERM in order to end it.
    """
    is_main = threading.current_thread() is threading.main_thread()
    is_worker = multiprocessing.parent_process() is not None
    if is_worker or not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

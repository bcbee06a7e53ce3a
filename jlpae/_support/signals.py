"""Stopping in good order when a scheduler asks for it, and not hanging after a fork."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator

_parents: set[int] = set()  # the processes that forked after they had started JAX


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


def refuse_forked_child() -> None:
    """JAX's threads do not survive a fork, and a child that uses them waits for ever."""
    if _parents - {os.getpid()}:
        raise RuntimeError(
            "This process was forked from one that had used JAX, and a fit would hang in it. Start "
            "workers with multiprocessing.get_context('spawn'), or use joblib."
        )


def _note_parent() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask without starting
    if getattr(bridge, "backends_are_initialized", lambda: False)():
        _parents.add(os.getpid())


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(before=_note_parent)

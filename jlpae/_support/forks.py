"""JAX's threads do not survive a fork, and a child that uses them waits for ever."""

import os
import sys

_parents: set[int] = set()  # the processes that forked after they had started JAX


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(before=_note_parent)


def refuse_forked_child() -> None:
    if _parents - {os.getpid()}:
        raise RuntimeError(
            "This process was forked from one that had used JAX, and a fit would hang in it. Start "
            "workers with multiprocessing.get_context('spawn'), or use joblib."
        )


def _note_parent() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask without starting
    if getattr(bridge, "backends_are_initialized", lambda: False)():
        _parents.add(os.getpid())

"""JAX's threads do not survive a fork, and a child that uses them waits for ever."""

import os
import sys

_jax_had_started = False
_is_unsafe_child = False


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_forked_child() -> None:
    if _is_unsafe_child:
        raise RuntimeError(
            "This process was forked from one that had used JAX, and a fit would hang in it. Start "
            "workers with multiprocessing.get_context('spawn'), or use joblib."
        )


def _before_fork() -> None:
    global _jax_had_started
    # JAX has no public way to ask this without starting.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _jax_had_started = getattr(bridge, "backends_are_initialized", lambda: False)()


def _in_child() -> None:
    global _is_unsafe_child
    _is_unsafe_child = _jax_had_started

"""Where the exact solver runs."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def float64_device() -> Iterator[None]:
    """Switch float64 on for this thread, and leave a TPU, which has none, for the CPU."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if jax.default_backend() == "tpu":
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield

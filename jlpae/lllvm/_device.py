"""Where the LL-LVM's JAX functions run."""

import contextlib
from collections.abc import Iterator

import jax

from jlpae._support.compat import enable_x64


def float64_device() -> jax.Device:
    """JAX's default device, unless that is a TPU, which has no fast float64: then the CPU."""
    chosen = jax.config.values["jax_default_device"]
    if not isinstance(chosen, jax.Device):  # None, or the name of a platform
        chosen = jax.local_devices(backend=chosen)[0]
    return jax.local_devices(backend="cpu")[0] if chosen.platform == "tpu" else chosen


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 within a ``with`` block, on any version of JAX.

    It affects this thread alone, and must be entered outside `jax.jit`. A TPU has no fast float64,
    so there the block runs on the CPU.

    Examples
    --------
    >>> with float64():
    ...     jax.numpy.ones(1).dtype.name
    'float64'
    """
    with enable_x64(True), jax.default_device(float64_device()):
        yield

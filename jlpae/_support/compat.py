"""All that differs between the supported versions of JAX, from Colab's to the newest."""

import contextlib
from typing import Any

import jax
import jax.experimental
import jax.export as export  # older versions do not load it with `jax`

__all__ = ["enable_x64", "export"]


def enable_x64(enabled: bool) -> contextlib.AbstractContextManager[Any]:
    """Switch float64 on or off for this thread, within a `with` block."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return home.enable_x64(enabled)

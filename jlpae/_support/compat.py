"""All that differs between the supported versions of JAX, from Colab's to the newest."""

import contextlib
import importlib.metadata
from typing import Any

import jax
import jax.experimental
import jax.export as export  # noqa: F401 (older versions do not load it with `jax`)


def versions() -> str:
    return " and ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "flax"))


def require_matching_flax() -> None:
    """Flax uses JAX's internals, so pip allows pairs of them that cannot work together."""
    try:
        importlib.import_module("flax.core").apply(lambda scope: None)({})
    except (ImportError, AttributeError, TypeError) as error:
        raise ImportError(
            f"{versions()} do not work together ({error}). Install a matching pair: "
            "pip install --upgrade jax flax."
        ) from error


def enable_x64(enabled: bool) -> contextlib.AbstractContextManager[Any]:
    """Switch float64 on or off for this thread, within a `with` block."""
    home: Any = jax if hasattr(jax, "enable_x64") else jax.experimental
    return home.enable_x64(enabled)

"""Whether a network is being trained, and if so, which rows make up its batch."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import gather, row_indices

Network = Callable[..., Array]
# Flax's layers take these flags, which are False in training.
MODE_FLAGS = ("deterministic", "use_running_average")


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """In place of ``train=True``: also says which rows BatchNorm takes its statistics from."""

    valid: Array | None
    axis_name: str | None


Mode = bool | Training


def over_whole_batch(
    train: Mode, norm_fn: Network, x: Array, *args: Any, mask: Array | None, **flags: Any
) -> Array:
    """BatchNorm of the real rows of all devices. Its own `axis_name` would count padding too."""
    if not isinstance(train, Training):
        return norm_fn(x, *args, mask=mask, **flags)
    if train.valid is not None:
        # A network may have folded another axis, such as time, into that of the rows.
        is_real = train.valid.repeat(len(x) // len(train.valid)).reshape(-1, *[1] * (x.ndim - 1))
        mask = is_real if mask is None else is_real & mask
    if mask is not None:
        mask = gather(jnp.broadcast_to(mask, x.shape), train.axis_name)
    whole = norm_fn(gather(x, train.axis_name), *args, mask=mask, **flags)
    return whole if train.axis_name is None else whole[row_indices(len(x), train.axis_name)]

"""Running the one training step on several devices."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import Share
from jlpae._math.trees import Aux, PyTree
from jlpae._training.batch import Batch, Padding, as_batch

_AXIS_NAME = "devices"

Result = TypeVar("Result")


def data_parallel(
    step: Callable[..., Result], *, devices: Sequence[jax.Device] | None = None
) -> Callable[..., Result]:
    """Spread a trainer's `step` over devices with `jax.pmap`.

    The result is called like `step` and gives what `step` would, up to rounding: the graph and
    BatchNorm's statistics are those of the whole batch, and any other state of the networks is
    averaged. Each device takes an equal block of the rows, `aux` and `valid`, with padding if they
    do not divide evenly. Only dropout differs: each device draws masks of its own.

    Parameters
    ----------
    step : callable
        ``step(key, state, batch, *, axis_name)``. It is given the keyword `aux` if there is any.
    devices : sequence of JAX devices, optional
        Defaults to all local devices.
    """
    devices = list(devices or jax.local_devices())

    def on_one_device(key: Array, state: PyTree, block: Batch) -> Result:
        options = {} if block.aux is None else {"aux": block.aux}
        return step(key, state, block, **options, axis_name=_AXIS_NAME)

    mapped = jax.pmap(
        on_one_device, _AXIS_NAME, in_axes=(None, None, 0), out_axes=None, devices=devices
    )

    def parallel_step(
        key: Array, state: PyTree, x: Batch | Array, aux: Aux = None, *, valid: Array | None = None
    ) -> Result:
        blocks = split_batch(as_batch(x, aux, valid), len(devices))
        result = mapped(key, state, blocks)
        # Virtual CPU devices share threads, and deadlock if many steps that gather are queued.
        return jax.block_until_ready(result) if devices[0].platform == "cpu" else result

    return parallel_step


@functools.partial(jax.jit, static_argnums=1)
def split_batch(batch: Batch, n_blocks: int) -> Batch:
    """Give every field a first axis of `n_blocks`. With padding, the graph must be made anew."""
    n = len(batch.x)
    if extra := -n % n_blocks:
        valid = jnp.pad(Share(batch.valid).is_real(n), (0, extra))
        padding = Padding(extra if batch.valid is None else 0)
        # Copies of a real row cannot upset the networks.
        batch = batch.map_rows(lambda rows: rows[jnp.arange(n + extra).clip(max=n - 1)])
        batch = batch._replace(valid=valid, geometry=None, padding=padding)
    return jax.tree.map(lambda field: field.reshape(n_blocks, -1, *field.shape[1:]), batch)

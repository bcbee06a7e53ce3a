"""Running the one training step on several devices."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.trees import Aux, PyTree
from jlpae._training.batch import Batch, Geometry, Padding, as_batch

AXIS_NAME = "devices"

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
        return step(key, state, block, **options, axis_name=AXIS_NAME)

    mapped = jax.pmap(
        on_one_device, AXIS_NAME, in_axes=(None, None, 0), out_axes=None, devices=devices
    )

    def parallel_step(
        key: Array, state: PyTree, x: Batch | Array, aux: Aux = None, *, valid: Array | None = None
    ) -> Result:
        blocks = split_batch(as_batch(x, aux, valid), len(devices))
        return wait_on_cpu(mapped(key, state, blocks), devices)

    return parallel_step


def wait_on_cpu(result: Result, devices: Sequence[jax.Device]) -> Result:
    """Virtual CPU devices share threads, and deadlock if many steps that gather are queued."""
    return jax.block_until_ready(result) if devices[0].platform == "cpu" else result


@functools.partial(jax.jit, static_argnums=1)
def split_batch(batch: Batch, n_blocks: int) -> Batch:
    """Give every field a first axis of `n_blocks`."""
    n = len(batch.x)
    if extra := -n % n_blocks:
        valid = jnp.ones(n, bool) if batch.valid is None else batch.valid
        padding = Padding(extra, is_all=batch.valid is None)
        geometry = batch.geometry and _pad_geometry(batch.geometry, extra)
        # Copies of a real row cannot upset the networks.
        batch = jax.tree.map(
            lambda field: jnp.concatenate([field, field[-1:].repeat(extra, axis=0)]),
            batch._replace(geometry=None),
        )._replace(valid=jnp.pad(valid, (0, extra)), geometry=geometry, padding=padding)
    return jax.tree.map(lambda field: field.reshape(n_blocks, -1, *field.shape[1:]), batch)


def _pad_geometry(geometry: Geometry, extra: int) -> Geometry:
    """The matrices get more rows and columns, and the edge lists more rows; none gets an edge."""
    matrices = jax.tree.map(lambda square: jnp.pad(square, (0, extra)), geometry[:2])
    edges = jax.tree.map(
        lambda field: jnp.concatenate([field, jnp.zeros_like(field[:1]).repeat(extra, axis=0)]),
        geometry.edges,
    )
    return Geometry(matrices[0], matrices[1], edges)

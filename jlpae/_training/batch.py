"""What one training step looks at, and how several devices share it."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.losses import Geometry
from jlpae._math.meshes import Share
from jlpae._math.trees import Aux, PyTree
from jlpae._support.errors import InputError

_AXIS_NAME = "devices"

Result = TypeVar("Result")


@jax.tree_util.register_static
class Padding(int):
    """How many rows at the end of the whole batch are filler. Static, so that it can cut them."""


class Batch(NamedTuple):
    """Rows, with what else is known about them. On several devices, each has a block of rows."""

    x: Array
    valid: Array | None = None  # False marks padding
    inputs: Array | None = None  # what the encoder sees, if not x: x with noise
    points: Array | None = None  # what the metric measures, if not x
    aux: Aux = None
    geometry: Geometry | None = None  # for a batch that is used again and again
    padding: Padding = Padding()  # that `split_batch` has added to a batch without any
    raw: Array | None = None  # what the user's terms see, if not x

    @property
    def measured(self) -> Array:
        return self.x if self.points is None else self.points

    @property
    def is_masked(self) -> bool:
        """Whether there is padding that may lie anywhere, and hold anything."""
        return self.valid is not None and not self.padding

    def map_rows(self, function: Callable[[Array], Array]) -> "Batch":
        """Apply a function to all arrays of data."""
        rows = {name: getattr(self, name) for name in ("x", "inputs", "points", "aux", "raw")}
        return self._replace(**jax.tree.map(function, rows))


def as_batch(x: Batch | Array, aux: Aux = None, valid: Array | None = None) -> Batch:
    batch = x if isinstance(x, Batch) else Batch(x)
    if valid is not None and batch.valid is None:
        if batch.geometry is not None:
            raise InputError("This batch was prepared without valid=. Give that to prepare.")
        batch = batch._replace(valid=Share(valid).is_real(len(batch.x)))
    for path, leaf in jax.tree.leaves_with_path(aux):
        if jnp.shape(leaf)[:1] != (len(batch.x),):
            raise InputError(
                f"aux{jax.tree_util.keystr(path)} has shape {jnp.shape(leaf)}, but it must be an "
                f"array with one entry for each of the {len(batch.x)} rows of x."
            )
    return batch if aux is None else batch._replace(aux=aux)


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

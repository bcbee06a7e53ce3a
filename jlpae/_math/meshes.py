"""Rows on several devices: sharded over a mesh, or as the blocks of a batch."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jlpae._math.trees import PyTree
from jlpae._support.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Axes = tuple[str, ...]  # of the devices that share the work; none, on one device


def on_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Leave the sharding inside `function` to the compiler, and replicate its result.

    A matrix of all pairs would be sharded twice along one axis, which explicit axes refuse.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if (mesh := _mesh(leaves)) is None or not mesh.explicit_axes:
            return function(*args, **kwargs)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}

        def of_arrays(arrays: dict[int, jax.Array]) -> Result:
            filled = [arrays.get(i, leaf) for i, leaf in enumerate(leaves)]
            args, kwargs = jax.tree.unflatten(structure, filled)
            return function(*args, **kwargs)

        replicated = NamedSharding(mesh, PartitionSpec())
        automatic = jax.sharding.auto_axes(of_arrays, out_sharding=replicated)

        @jax.jit  # a mesh without devices can only be entered while tracing
        def on_mesh(arrays: dict[int, jax.Array]) -> Result:
            with jax.sharding.use_abstract_mesh(mesh):
                return automatic(arrays)

        return on_mesh(arrays)

    return wrapped


def compiled(*static: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`jax.jit` with these static arguments, `on_any_mesh`."""
    return lambda function: jax.jit(on_any_mesh(function), static_argnames=static)


def on_all_devices(function: Callable[..., Result]) -> Callable[..., Result]:
    """Under `jit`: give every device of the arguments' mesh all of them, and the result.

    `function` gets the mesh's `axes` first, so that it can do its heavy parts `in_shares`. Left to
    the compiler, every device would run each loop over blocks of rows whole. Keywords are static.
    """

    def wrapped(*arrays: PyTree, **static: Any) -> Result:
        if (mesh := _mesh(jax.tree.leaves(arrays))) is None:
            return function((), *arrays, **static)
        whole = PartitionSpec()
        with jax.sharding.use_abstract_mesh(mesh):
            if mesh.explicit_axes:
                arrays = jax.sharding.reshard(arrays, whole)
            on_each = functools.partial(function, mesh.axis_names, **static)
            return jax.shard_map(on_each, in_specs=whole, out_specs=whole, check_vma=False)(*arrays)

    wrapped.__name__ = function.__name__
    return wrapped


def in_shares(axes: Axes, function: Callable[..., Result], *arrays: PyTree, axis: int) -> Result:
    """`function(*arrays)`, where each device takes a part of `axis`, which the results have too."""
    if not axes:
        return function(*arrays)
    n, n_devices = jax.tree.leaves(arrays)[0].shape[axis], jax.lax.axis_size(axes)
    size = -(-n // n_devices)
    mine = jnp.minimum(jax.lax.axis_index(axes) * size + jnp.arange(size), n - 1)

    def joined(share: jax.Array) -> jax.Array:
        whole = jax.lax.all_gather(share, axes, axis=axis % share.ndim, tiled=True)
        return jax.lax.slice_in_dim(whole, 0, n, axis=axis % share.ndim)

    shares = jax.tree.map(lambda array: array.take(mine, axis, mode="clip"), arrays)
    return jax.tree.map(joined, function(*shares))


def on_each(devices: Sequence[jax.Device], tree: PyTree, *, split: bool = False) -> PyTree:
    """Put host arrays on a mesh of the devices: each gets all rows or, with `split`, a share."""
    if len(devices) < 2:
        return jax.device_put(tree)
    rows = PartitionSpec("devices") if split else PartitionSpec()
    sharding = NamedSharding(Mesh(np.array(devices), "devices"), rows)

    def put(leaf: Any) -> jax.Array:  # unlike `device_put`, this asks no other host
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(put, tree)


def _mesh(leaves: list[PyTree]) -> AbstractMesh | None:
    """Inside the caller's own `shard_map`, each device has its own rows, and there is none."""
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves if isinstance(leaf, jax.Array))
    return next((mesh for mesh in meshes if mesh.axis_names and not mesh.manual_axes), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Share:
    """This device's block of a batch that may be padded. Without an `axis_name` it is all."""

    valid: Array | None = None  # False marks padding
    axis_name: str | None = None

    def gather(self, rows: Array) -> Array:
        """The blocks of all devices, one under the other."""
        if self.axis_name is None:
            return rows
        return jax.lax.all_gather(rows, self.axis_name, tiled=True)

    def indices(self, n_rows: int) -> Array:
        """Where the block's rows lie in the whole batch."""
        offset = 0 if self.axis_name is None else jax.lax.axis_index(self.axis_name) * n_rows
        return offset + jnp.arange(n_rows)

    def is_real(self, n_rows: int) -> Array:
        valid = jnp.ones(n_rows, bool) if self.valid is None else jnp.asarray(self.valid, bool)
        if valid.shape != (n_rows,):
            raise InputError(f"valid must have shape {(n_rows,)}, not {valid.shape}.")
        return valid

    def pairs(self, shape: tuple[int, ...]) -> Array:
        """Mask of the pairs of two different rows, neither of which is padding."""
        real = self.is_real(shape[0])
        pairs = self.indices(shape[0])[:, None] != jnp.arange(shape[1])
        return pairs if self.valid is None else pairs & real[:, None] & self.gather(real)

    def without_filler(self, rows: Array) -> Array:
        """Padding may hold anything. A copy of a real row is harmless to a metric or a network."""
        if self.valid is None:
            return rows
        rows, real = jnp.asarray(rows), self.is_real(len(rows))
        first_real = self.gather(rows)[jnp.argmax(self.gather(real))]
        return jnp.where(jnp.expand_dims(real, tuple(range(1, rows.ndim))), rows, first_real)

    def mean(self, values: Array, weights: Array | None) -> Array:
        """Over all devices; 0 if nothing has weight."""
        weights = jnp.ones_like(values) if weights is None else weights.astype(values.dtype)
        weight, total = weights.sum(), jnp.where(weights != 0, weights * values, 0).sum()
        if self.axis_name is not None:
            weight, total = (jax.lax.psum(part, self.axis_name) for part in (weight, total))
        return total / jnp.where(weight > 0, weight, 1)

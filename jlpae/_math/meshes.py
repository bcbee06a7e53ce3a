"""Rows that are sharded over a mesh whose axes are explicit, as `jax.make_mesh` makes them."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jlpae._math.trees import PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def on_any_mesh(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Leave the sharding inside `function` to the compiler, and replicate its result.

    A matrix of all pairs would be sharded twice along one axis, which explicit axes refuse.
    """

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if (mesh := _explicit_mesh(leaves)) is None:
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


def _explicit_mesh(leaves: list[PyTree]) -> AbstractMesh | None:
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in leaves if isinstance(leaf, jax.Array))
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)

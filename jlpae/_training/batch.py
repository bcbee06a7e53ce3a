"""What one training step looks at."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import without_filler
from jlpae._math.edge_lists import Edges
from jlpae._math.trees import Aux
from jlpae._support.errors import InputError


class Geometry(NamedTuple):
    """The side of the topology loss that does not depend on the parameters."""

    distances: Array  # (n, n)
    graph: Array | None  # (n, n)
    edges: Edges | None  # in place of the graph


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Padding:
    """How many rows at the end of the whole batch are filler. Static, so that it can cut them."""

    n_rows: int = 0
    is_all: bool = False  # whether there is no other padding, which `valid` alone would mark


class Batch(NamedTuple):
    """Rows, with what else is known about them. On several devices, each has a block of rows."""

    x: Array
    valid: Array | None = None  # False marks padding
    inputs: Array | None = None  # what the encoder sees, if not x: x with noise
    points: Array | None = None  # what the metric measures, if not x
    aux: Aux = None
    geometry: Geometry | None = None  # for a batch that is used again and again
    padding: Padding = Padding()  # that `split_batch` has added
    raw: Array | None = None  # what the user's terms see, if not x

    @property
    def is_masked(self) -> bool:
        """Whether there is padding that may lie anywhere, and hold anything."""
        return self.valid is not None and not self.padding.is_all

    def map_rows(self, function: Callable[[Array], Array]) -> "Batch":
        """Apply a function to all arrays of data."""
        rows = {name: getattr(self, name) for name in ("x", "inputs", "points", "aux", "raw")}
        return self._replace(**jax.tree.map(function, rows))


def as_batch(x: Batch | Array, aux: Aux = None, valid: Array | None = None) -> Batch:
    batch = x if isinstance(x, Batch) else Batch(x)
    if valid is not None and batch.valid is None:
        if batch.geometry is not None:
            raise InputError("This batch was prepared without valid=. Give that to prepare.")
        valid = jnp.asarray(valid)
        if valid.shape != (len(batch.x),):
            raise InputError(f"valid must have shape {(len(batch.x),)}, not {valid.shape}.")
        batch = batch._replace(valid=valid.astype(bool))
    if aux is None:
        return batch
    for path, leaf in jax.tree.leaves_with_path(aux):
        if jnp.shape(leaf)[:1] != (len(batch.x),):
            raise InputError(
                f"aux{jax.tree_util.keystr(path)} has shape {jnp.shape(leaf)}, but it must be an "
                f"array with one entry for each of the {len(batch.x)} rows of x."
            )
    return batch._replace(aux=aux)


def made_harmless(batch: Batch, axis_name: str | None) -> Batch:
    """With copies of a real row for padding. A NaN there would reach the gradient, mask or not."""
    if not batch.is_masked:
        return batch
    return batch.map_rows(lambda rows: without_filler(rows, batch.valid, axis_name))

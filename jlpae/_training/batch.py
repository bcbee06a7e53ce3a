"""What one training step looks at."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import Share
from jlpae._math.losses import Geometry
from jlpae._math.trees import Aux
from jlpae._support.errors import InputError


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

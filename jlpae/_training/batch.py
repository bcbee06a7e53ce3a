"""What one training step looks at."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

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


class Batch(NamedTuple):
    """Rows, with what else is known about them. On several devices, each has a block of rows."""

    x: Array
    valid: Array | None = None  # False marks padding; `split_batch` sets this and `padding`
    inputs: Array | None = None  # what the encoder sees, if not x: x with noise
    points: Array | None = None  # what the metric measures, if not x
    aux: Aux = None
    geometry: Geometry | None = None  # for a batch that is used again and again
    padding: Padding = Padding()


def as_batch(x: Batch | Array, aux: Aux = None) -> Batch:
    batch = x if isinstance(x, Batch) else Batch(x)
    if aux is None:
        return batch
    for path, leaf in jax.tree.leaves_with_path(aux):
        if jnp.shape(leaf)[:1] != (len(batch.x),):
            raise InputError(
                f"aux{jax.tree_util.keystr(path)} has shape {jnp.shape(leaf)}, but it must be an "
                f"array with one entry for each of the {len(batch.x)} rows of x."
            )
    return batch._replace(aux=aux)

"""What one training step looks at."""

from typing import NamedTuple

from jax import Array

from jlpae._math.edge_lists import Edges


class Geometry(NamedTuple):
    """The side of the topology loss that does not depend on the parameters."""

    distances: Array  # (n, n)
    graph: Array | None  # (n, n)
    edges: Edges | None  # in place of the graph


class Batch(NamedTuple):
    """Rows, with what else is known about them. On several devices, each has a block of rows."""

    x: Array
    valid: Array | None = None  # False marks padding
    inputs: Array | None = None  # what the encoder sees, if not x: x with noise
    points: Array | None = None  # what the metric measures, if not x
    radius: Array | None = None  # this and the next are for `neighbor_loss`
    width: Array | None = None
    geometry: Geometry | None = None  # for a batch that is used again and again


def as_batch(batch: Batch | Array) -> Batch:
    return batch if isinstance(batch, Batch) else Batch(batch)

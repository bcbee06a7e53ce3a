"""The terms of the loss: the topology loss, in a unit that suits all data, and the user's own."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math import losses
from jlpae._math.distances import Metric, safe_sqrt, squared_distances
from jlpae._math.graphs import cknn_graph, cknn_reach, knn_graph
from jlpae._math.losses import Geometry
from jlpae._math.meshes import Share
from jlpae._models.autoencoder import Pass
from jlpae._models.calling import accepted_keywords
from jlpae._models.priors.base import Gaussian
from jlpae._support.errors import InputError, check_integer
from jlpae._training.batch import Batch
from jlpae._training.state import TrainState

_RESERVED_NAMES = ("loss", "topology", "kl")


class Topology(NamedTuple):
    """CkNN with δ ≤ 1 works on lists of neighbours, which spares most passes over (n, n) matrices.

    An edge is then no longer than the larger of its ends' radii, so one end lists the other.
    """

    graph_fn: Any  # a function, "sne", or "cknn" for lists
    n_neighbors: int
    delta: float
    metric: Metric

    def geometry(self, batch: Batch, share: Share) -> Geometry:
        """The side of the loss that does not depend on the parameters."""
        if batch.geometry is not None:
            return batch.geometry
        distances = losses.block_distances(batch.measured, share, self.metric)
        if self.graph_fn == "cknn":
            return self._lists(distances, share, squared=False)
        # SNE has no graph, but its kernel needs a length: that of a typical neighbour's edge.
        graph_fn = knn_graph if self.graph_fn == "sne" else self.graph_fn
        return Geometry(distances, losses.build_graph(graph_fn, distances, share))

    def loss(self, data: Geometry, z: Array, scale: Array, share: Share) -> Array:
        """Equation 1 as a share of the data graph's mean squared edge length, or the SNE loss."""
        d_x, unit = data.distances, losses.mean_edge_square(data, share)
        if self.graph_fn == "sne":
            length, d_z = self.delta * jnp.sqrt(unit), losses.block_distances(z, share)
            return losses.sne_divergence(d_x / length, d_z * (scale / length), share)
        if self.graph_fn == "cknn":
            d_x, d_z, weights = self._listed_union(data, z, share)
        else:
            d_z = losses.block_distances(z, share)
            map_graph = losses.build_graph(self.graph_fn, d_z, share)
            weights = losses.edge_weights(data.weights, map_graph, share)
        options = {"scale": scale, "axis_name": share.axis_name}
        return losses.masked_distance_loss(d_x, d_z, weights, **options) / unit

    def _lists(self, distances: Array, share: Share, *, squared: bool) -> Geometry:
        pairs = share.pairs(distances.shape)
        closeness = jnp.where(pairs, -jax.lax.stop_gradient(distances), -jnp.inf)
        closeness, ends = jax.lax.top_k(closeness, min(self.n_neighbors, distances.shape[1]))
        real = closeness > -jnp.inf
        lengths = jnp.where(real, -closeness, 0)
        lengths = jnp.sqrt(lengths) if squared else lengths
        reach = cknn_reach(lengths.max(axis=1), self.delta)
        joined = real & (lengths <= reach[:, None] * share.gather(reach)[ends])
        me = share.indices(len(ends))[:, None, None]
        mutual = (share.gather(ends)[ends] == me).any(axis=2)
        return Geometry(distances, joined * (2.0 - mutual), ends, reach)

    def _listed_union(self, data: Any, z: Array, share: Share) -> tuple[Array, Array, Array]:
        """The lengths in both spaces, and the weights, of either graph's edges: each (n, 2k)."""
        everyone, k = share.gather(z), data.ends.shape[1]
        on_map: Any = self._lists(squared_distances(z, everyone), share, squared=True)
        ends = jnp.concatenate([data.ends, on_map.ends], axis=1)
        in_x = jnp.take_along_axis(data.distances, ends, axis=1)
        in_z = safe_sqrt(((z[:, None] - everyone[ends]) ** 2).sum(axis=2))
        is_in_data = in_x[:, k:] <= data.reach[:, None] * share.gather(data.reach)[on_map.ends]
        return in_x, in_z, jnp.concatenate([data.weights, on_map.weights * ~is_in_data], axis=1)


def as_topology(graph_fn: Any, n_neighbors: int, delta: float, metric: Metric) -> Topology | None:
    """From the arguments of `make_trainer`."""
    is_traced = isinstance(delta, jax.core.Tracer)
    check_integer("n_neighbors", n_neighbors)
    if not is_traced and not delta > 0:
        raise InputError(f"delta must be above 0, not {delta!r}.")
    if graph_fn == "cknn":
        if is_traced or delta > 1:
            graph_fn = functools.partial(cknn_graph, n_neighbors=n_neighbors, delta=delta)
    elif not (graph_fn in ("sne", None) or callable(graph_fn)):
        raise InputError(f"graph_fn must be a function, 'cknn', 'sne' or None, not {graph_fn!r}.")
    elif n_neighbors != 9 or (graph_fn != "sne" and (is_traced or delta != 1)):
        raise InputError(
            "n_neighbors and delta are for graph_fn='cknn'. "
            "Bind the options of a function with functools.partial."
        )
    return None if graph_fn is None else Topology(graph_fn, n_neighbors, delta, metric)


class Output(NamedTuple):
    """What a term is told of one step. The arrays cover the whole batch."""

    z: Array
    reconstruction: Array
    kl: Array  # (n,)
    distances: Array | None  # (n, n), in the data; None without a graph
    scale: Array
    step: Array
    posterior: Gaussian | None  # None if a subclass of `AutoEncoder` has a pass of its own


TermFn = Callable[..., Array]  # (params, output, x, aux), and perhaps the keyword `valid`


def constraint_names(has_prior: bool, has_graph: bool) -> tuple[str, ...]:
    """With a prior the KL is the objective, so the topology loss becomes a constraint."""
    return ("reconstruction", "topology") if has_prior and has_graph else ("reconstruction",)


def check_names(
    terms: Mapping[str, TermFn], constraints: Collection[str], built_in: tuple[str, ...]
) -> None:
    for name, term_fn in terms.items():
        if name in _RESERVED_NAMES:
            raise InputError(f"The trainer reports a {name!r} of its own. Rename your term.")
        if not callable(term_fn):
            raise InputError(f"The term {name!r} must be a function of (params, output, x, aux).")
    required = tuple(name for name in built_in if name not in terms)
    if not set(required) <= set(constraints):
        raise InputError(f"This model needs the constraints {required}, not {tuple(constraints)}.")
    if unknown := [name for name in constraints if name not in (*built_in, *terms)]:
        raise InputError(f"Nothing measures the constraint {unknown[0]!r}. Give a term that name.")


def measure_terms(
    terms: Mapping[str, TermFn],
    constraints: Collection[str],
    state: TrainState,
    result: Pass,
    posterior: Gaussian | None,
    batch: Batch,
    share: Share,
) -> dict[str, Array]:
    """Every device evaluates each term on the whole batch, as it need not be a mean over rows."""
    if not terms:
        return {}

    def whole(block: Array) -> Array:
        rows = share.gather(block)
        return rows[: len(rows) - batch.padding]

    x = batch.x if batch.raw is None else batch.raw
    result, posterior, x, aux = jax.tree.map(whole, (result, posterior, x, batch.aux))
    valid = whole(share.is_real(len(batch.x)))
    distances = batch.geometry and whole(batch.geometry.distances)[:, : len(x)]
    output = Output._make([*result, distances, state.scale, state.step, posterior])
    values = {}
    for name, term_fn in terms.items():
        options = accepted_keywords(term_fn, valid=valid)
        if batch.is_masked and not options:
            raise InputError(
                f"The term {name!r} would count the batch's padding. Give it a parameter `valid`, "
                "and leave out the rows where that is False, as jnp.mean(..., where=valid) does."
            )
        value = term_fn(state.params, output, x, aux, **options)
        is_number = isinstance(value, Array | np.ndarray | np.number | float | int)
        if not is_number or (jnp.ndim(value) and name not in constraints):
            raise InputError(
                f"The term {name!r} must return a scalar, such as a mean over the rows, not "
                f"{value!r:.60}. Only one that has a constraint may return a vector."
            )
        value = jnp.asarray(value, jnp.result_type(value, jnp.float32))
        # The devices agree already, but `shard_map` must be shown that they do.
        values[name] = jax.lax.pmean(value, share.axis_name) if share.axis_name else value
    return values

"""Where training starts: the parameters, new or given, and a γ that suits them."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph
from jlpae._math.trees import Params
from jlpae._models.autoencoder import AutoEncoder, Pass
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch

# A mean distance needs few rows; the lengths of edges need enough for them to be local.
_ROWS_FOR_SPREAD = 128
_ROWS_FOR_EDGES = 512


def new_params(key: Array, model: AutoEncoder, batch: Batch) -> tuple[Params, Pass]:
    """Random parameters, and the pass of two rows that made them."""
    key, prior_key = jax.random.split(key)
    x, aux = jax.tree.map(lambda rows: rows[:2], (batch.x, batch.aux))
    # A subclass that knows nothing of side data need not take the keyword.
    options = {} if aux is None else {"aux": aux}
    result, variables = model.init_with_output(key, jax.random.split(key, len(x)), x, **options)
    if others := set(variables) - {"params"}:
        raise InputError(
            f"The networks may hold only parameters, not {sorted(others)}. "
            "In place of BatchNorm, use LayerNorm or GroupNorm."
        )
    params = dict(variables.get("params", {}))
    if model.prior is not None and "prior" in params:
        params["prior"] = model.prior.start_at(prior_key, params["prior"], batch.x)
    return params, result


def merge_params(new: Params, given: Params) -> Params:
    """The given entries in place of the new ones. Those that the model lacks are added."""
    if not isinstance(given, Mapping):
        raise InputError(f"params must be a dict by name, not {type(given).__name__}.")
    if "params" in given:
        raise InputError('params holds Flax\'s outer "params". Pass variables["params"].')
    own = {name: jax.tree.map(jnp.asarray, given[name]) for name in given if name not in new}
    known = {name: given[name] for name in given if name in new}
    return {**_replace_entries(new, known, "params"), **own}


def _replace_entries(new: Params, given: Params, path: str) -> Params:
    if not isinstance(new, Mapping):
        shapes, wanted = (jax.tree.map(jnp.shape, tree) for tree in (given, new))
        if shapes != wanted:
            raise InputError(f"{path} has shape {shapes}, but the model's has shape {wanted}.")
        return jax.tree.map(jnp.asarray, given)
    if not isinstance(given, Mapping) or not set(given) <= set(new):
        found = sorted(given) if isinstance(given, Mapping) else type(given).__name__
        raise InputError(f"{path} may hold the model's entries {sorted(new)}, not {found}.")
    replaced = {k: _replace_entries(new[k], given[k], f"{path}[{k!r}]") for k in given}
    return {**new, **replaced}


def scale_for_unit_spread(batch: Batch, n_components: int, metric: Metric) -> Array:
    """The γ at which a latent space of unit spread is as wide as the data."""
    points = _thinned(batch, _ROWS_FOR_SPREAD).points
    spread = pairwise_distances(points, metric=metric).mean() / jnp.sqrt(2 * n_components)
    return jnp.where(spread > 0, spread, 1)


def scale_for_encoder(
    model: AutoEncoder, params: Params, batch: Batch, metric: Metric, fallback: Array
) -> Array:
    """The γ that minimises equation 1 for this encoder, unless it maps all rows to one point."""
    batch = _thinned(batch, _ROWS_FOR_EDGES)
    options = {} if batch.aux is None else {"aux": batch.aux}
    z, _ = model.apply({"params": params}, batch.x, **options, method="encode")
    d_x, d_z = pairwise_distances(batch.points, metric=metric), pairwise_distances(z)
    edges = cknn_graph(d_x) | cknn_graph(d_z)
    scale = (edges * d_x * d_z).sum() / (edges * d_z**2).sum()
    return jnp.where(jnp.isfinite(scale) & (scale > 0), scale, fallback)


def _thinned(batch: Batch, n_rows: int) -> Batch:
    """At most `n_rows`, evenly spaced, with their `points` filled in."""
    stride = math.ceil(len(batch.x) / n_rows)
    points = batch.x if batch.points is None else batch.points
    return jax.tree.map(lambda rows: rows[::stride], Batch(batch.x, points=points, aux=batch.aux))

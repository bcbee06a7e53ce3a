"""Where training starts: the parameters, new or given, and a γ that suits them."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph
from jlpae._math.losses import best_scale
from jlpae._math.meshes import Share
from jlpae._math.trees import Params, Variables, as_variables, state_of
from jlpae._models.autoencoder import AutoEncoder, Pass
from jlpae._models.calling import accepted_keywords
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch

# A mean distance needs few rows; the lengths of edges need enough for them to be local.
_ROWS_FOR_SPREAD, _ROWS_FOR_EDGES = 128, 512


def real_rows(batch: Batch, n_rows: int) -> Batch:
    """At most `n_rows`, evenly spaced among the real ones, which also fill the padding."""
    n = len(batch.x)
    if batch.valid is None:
        return batch.map_rows(lambda rows: jnp.asarray(rows)[:: math.ceil(n / n_rows)])
    count = jnp.maximum(batch.valid.sum(), 1)
    places = jnp.arange(min(n, n_rows)) * -(-count // n_rows)
    chosen = jnp.argsort(~batch.valid)[places % count]
    return batch.map_rows(lambda rows: jnp.asarray(rows)[chosen])._replace(valid=places < count)


def new_variables(key: Array, model: AutoEncoder, batch: Batch) -> tuple[Variables, Pass]:
    """Random variables, and the pass of two rows that made them."""
    key, prior_key = jax.random.split(key)
    x, aux = jax.tree.map(lambda rows: rows[:2], (batch.x, batch.aux))
    keys, options = jax.random.split(key, len(x)), accepted_keywords(model, aux=aux)
    result, variables = model.init_with_output(key, keys, x, **options)
    params = dict(variables.get("params", {}))
    if model.prior is not None and "prior" in params:
        params["prior"] = model.prior.start_at(prior_key, params["prior"], batch.x)
    return {**variables, "params": params}, result


def merge_variables(new: Variables, given: Params | Variables) -> Variables:
    """The given entries in place of the new ones. Parameters that the model lacks are added."""
    if not isinstance(given, Mapping):
        raise InputError(f"params must be a dict by name, not {type(given).__name__}.")
    given = as_variables(given)
    return _merged({"params": {**given["params"], **new["params"]}, **state_of(new)}, given, "")


def _merged(new: Params, given: Params, path: str) -> Params:
    if isinstance(new, Mapping) and isinstance(given, Mapping) and set(given) <= set(new):
        return {**new, **{k: _merged(new[k], given[k], f"{path}/{k}") for k in given}}
    shapes, wanted = (jax.tree.map(jnp.shape, tree) for tree in (given, new))
    if shapes != wanted:
        raise InputError(f"The given {path or '/'} has shape {shapes}, but the model's {wanted}.")
    return jax.tree.map(jnp.asarray, given)


def scale_for_unit_spread(batch: Batch, n_components: int, metric: Metric) -> Array:
    """The γ at which a map of unit spread is as wide as the data."""
    some = real_rows(batch, _ROWS_FOR_SPREAD)
    pairs = None if some.valid is None else some.valid[:, None] & some.valid
    mean = Share().mean(pairwise_distances(some.measured, metric=metric), pairs)
    spread = mean / jnp.sqrt(2 * n_components)
    return jnp.where(spread > 0, spread, 1)


def scale_for_encoder(
    model: AutoEncoder, variables: Variables, batch: Batch, metric: Metric, fallback: Array
) -> Array:
    """The γ that minimises equation 1 for this encoder, unless it maps all rows to one point."""
    some = real_rows(batch, _ROWS_FOR_EDGES)
    z, _ = model.apply(variables, some.x, aux=some.aux, method="encode")
    d_x, d_z = pairwise_distances(some.measured, metric=metric), pairwise_distances(z)
    graph = cknn_graph(d_x, valid=some.valid) | cknn_graph(d_z, valid=some.valid)
    scale = best_scale(d_x, d_z, graph, Share())
    return jnp.where(jnp.isfinite(scale) & (scale > 0), scale, fallback)

"""Where training starts: the parameters, new or given, and a γ that suits them."""

import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import weighted_mean
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph
from jlpae._math.losses import best_scale
from jlpae._math.trees import Aux, Params, Variables, as_variables, state_of
from jlpae._models.autoencoder import AutoEncoder, Pass
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch

# A mean distance needs few rows; the lengths of edges need enough for them to be local.
_ROWS_FOR_SPREAD = 128
_ROWS_FOR_EDGES = 512


def real_rows_first(batch: Batch) -> Batch:
    """In their order, and then again and again in the place of the padding."""
    if batch.valid is None:
        return batch
    places, count = jnp.arange(len(batch.x)), jnp.maximum(batch.valid.sum(), 1)
    order = jnp.argsort(~batch.valid)[places % count]
    return batch.map_rows(lambda rows: jnp.asarray(rows)[order])._replace(valid=places < count)


def new_variables(key: Array, model: AutoEncoder, batch: Batch) -> tuple[Variables, Pass]:
    """Random variables, and the pass of two rows that made them."""
    key, prior_key = jax.random.split(key)
    x, aux = jax.tree.map(lambda rows: rows[:2], (batch.x, batch.aux))
    # A subclass that knows nothing of side data need not take the keyword.
    options = {} if aux is None else {"aux": aux}
    result, variables = model.init_with_output(key, jax.random.split(key, len(x)), x, **options)
    params = dict(variables.get("params", {}))
    if model.prior is not None and "prior" in params:
        params["prior"] = model.prior.start_at(prior_key, params["prior"], batch.x)
    return {**variables, "params": params}, result


def merge_variables(new: Variables, given: Params | Variables) -> Variables:
    """The given entries in place of the new ones. Parameters that the model lacks are added."""
    if not isinstance(given, Mapping):
        raise InputError(f"params must be a dict by name, not {type(given).__name__}.")
    given = as_variables(given)
    params, known = given["params"], new["params"]
    own = {name: jax.tree.map(jnp.asarray, params[name]) for name in params if name not in known}
    known = _replace_entries(known, {k: params[k] for k in params if k in known}, "params")
    return {"params": known | own, **_replace_entries(state_of(new), state_of(given), "variables")}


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
    points, valid = _thinned(batch, _ROWS_FOR_SPREAD)[1:3]
    pairs = None if valid is None else valid[:, None] & valid
    mean = weighted_mean(pairwise_distances(points, metric=metric), pairs, None)
    spread = mean / jnp.sqrt(2 * n_components)
    return jnp.where(spread > 0, spread, 1)


def scale_for_encoder(
    model: AutoEncoder, variables: Variables, batch: Batch, metric: Metric, fallback: Array
) -> Array:
    """The γ that minimises equation 1 for this encoder, unless it maps all rows to one point."""
    x, points, valid, aux = _thinned(batch, _ROWS_FOR_EDGES)
    z, _ = model.apply(variables, x, **({} if aux is None else {"aux": aux}), method="encode")
    d_x, d_z = pairwise_distances(points, metric=metric), pairwise_distances(z)
    scale = best_scale(d_x, d_z, cknn_graph(d_x, valid=valid) | cknn_graph(d_z, valid=valid), None)
    return jnp.where(jnp.isfinite(scale) & (scale > 0), scale, fallback)


def _thinned(batch: Batch, n_rows: int) -> tuple[Array, Array, Array | None, Aux]:
    """`x`, `points`, `valid` and `aux` of at most `n_rows`, evenly spaced among the real ones."""
    n, valid = len(batch.x), None
    if batch.valid is None:
        chosen = jnp.arange(0, n, math.ceil(n / n_rows))
    else:
        chosen = jnp.arange(min(n, n_rows)) * -(-batch.valid.sum() // n_rows)
        valid = chosen < batch.valid.sum()
    some = batch.map_rows(lambda rows: jnp.asarray(rows)[chosen % n])
    return some.x, some.x if some.points is None else some.points, valid, some.aux

"""From a layout to a model: placing anchors, fitting networks, and holding them to it."""

import functools
import math
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jlpae._math import masked
from jlpae._math.arguments import as_points, by_row
from jlpae._math.meshes import on_any_mesh
from jlpae._math.programs import program
from jlpae._math.search import Neighbors
from jlpae._math.trees import Params, state_of
from jlpae._models.anchors import LEAST_GROUP, AnchorEncoder, n_anchors_for
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.likelihoods import row_errors
from jlpae._support.errors import InputError
from jlpae.layout._init import as_neighbors

_GROUP_SIZES, _LEAST_NEIGHBORS = (LEAST_GROUP, 8), LEAST_GROUP - 1
# A neighbour's distance on the map counts this much more for each rank in the data.
_RANK_PENALTY = 0.15
_SEEDING_ROUNDS = 32
_MEASURED_ROWS = 512
_BANDWIDTH = 4.0  # of the mean shift, in typical distances between neighbours on the map
# A neighbour under this share of the farthest one's distance is the same row in effect.
_NEAR_COPY = 0.2
_BATCH_ROWS, _ROUND_STEPS = 128, 25
_ADAM = optax.scale_by_adam(b2=0.99)
# In a map of unit spread, errors under this length count by their square.
_SMALL_ERROR = 0.0125
_ERROR_POWER = 0.7


def anchor_encoder(
    key: Array, x: ArrayLike, z: ArrayLike, neighbors: Neighbors, *, valid: ArrayLike | None = None
) -> tuple[nn.Module, Params]:
    """An encoder, with its parameters, that maps the rows `x` close to their layout `z`.

    It needs no training for that. A row is placed by a blend of local linear maps at its nearest
    anchors. There are about a third as many anchors as rows, and at most 8,192. Each is the mean
    of four to eight rows, so the parameters hold no row. Training moves their places and slopes;
    leave the parameters "centres" and "bandwidth" out of any weight decay.

    It can be traced. The module is not an array, so use it inside a `jit` and do not return it.

    Parameters
    ----------
    key : random key
    x : array (n, ...)
        Centred, and best on principal axes: the local maps use the first 16 columns.
    z : array (n, n_components)
        Best of unit spread, for the sake of a decoder.
    neighbors : (indices, distances)
        From `nearest_neighbors`.
    valid : bool array (n,), optional
        False marks padding.

    Examples
    --------
    >>> from jlpae import nearest_neighbors
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> encoder, params = anchor_encoder(jax.random.key(0), x, x, nearest_neighbors(x))
    >>> bool(np.median(abs(encoder.apply({"params": params}, x) - x)) < 0.1)
    True
    """
    points, valid = as_points(x, valid)
    n, size = len(points), np.shape(z)[-1]
    encoder = AnchorEncoder(n_anchors_for(n), points.shape[1], size, size)
    places = by_row("z", z, (n, size), valid=valid)
    return encoder, _place(key, encoder, points, places, as_neighbors(neighbors, n), valid)


@functools.partial(jax.jit, static_argnums=1)
@on_any_mesh
def _place(
    key: Array, encoder: AnchorEncoder, x: Array, z: Array, neighbors: Neighbors, valid: Array
) -> Params:
    (ends, distances), k = neighbors, neighbors.indices.shape[1]
    if k < _LEAST_NEIGHBORS:
        raise InputError(
            f"Anchors need at least {_LEAST_NEIGHBORS} neighbours for each row, or they would give "
            f"the rows away. There are {k}."
        )
    gaps = jnp.linalg.norm(z[ends] - z[:, None], axis=2)
    is_near_copy = distances < _NEAR_COPY * distances[:, -1:]
    costs = jnp.where(is_near_copy, jnp.inf, gaps * (1 + _RANK_PENALTY * jnp.arange(k)))
    size = min(int(np.clip(math.ceil(len(x) / encoder.n_anchors), *_GROUP_SIZES)), k + 1)
    best = jnp.take_along_axis(ends, jax.lax.top_k(-costs, size - 1)[1], axis=1)
    groups = jnp.column_stack([jnp.arange(len(x)), best])
    groups = groups[_seeds(key, groups, valid, encoder.n_anchors)]

    some = masked.some_rows(valid, min(len(x), _MEASURED_ROWS))
    bandwidth = jnp.maximum(_BANDWIDTH * jnp.median(gaps[some]), 1e-3 * z[some].std())
    return {
        "centres": x[groups].mean(axis=1),
        "bandwidth": jnp.where(bandwidth > 0, bandwidth, 1),
        "places": z[groups].mean(axis=1),
        "slopes": jnp.zeros(encoder.slopes_shape, z.dtype),
    }


def _seeds(key: Array, groups: Array, valid: Array, count: int) -> Array:
    """The rows whose groups become anchors: always those that the others have covered least."""
    n, size = groups.shape

    def choose(tally: tuple[Array, Array], seed: Array) -> tuple[tuple[Array, Array], Array]:
        covered, taken = tally
        crowding = size * covered + covered[groups].clip(max=1).sum(axis=1) + size**3 * taken
        fitness = jnp.where(valid, -crowding - masked.uniform((n,), seed), -jnp.inf)
        chosen = jax.lax.top_k(fitness, math.ceil(count / _SEEDING_ROUNDS))[1]
        chosen = jnp.where(valid[chosen], chosen, chosen[0])
        return (covered.at[groups[chosen]].add(1), taken.at[chosen].add(1)), chosen

    nothing = jnp.zeros(n, jnp.int32)
    rounds = jax.lax.scan(choose, (nothing, nothing), masked.seeds(key, _SEEDING_ROUNDS))[1]
    return rounds.ravel()[:count]


@on_any_mesh
def loss(z: Array, places: Array) -> Array:
    """How far the encoded rows `z` are from their `places` in a layout of unit spread.

    It grows more slowly than the distance. Under a squared error, a row that could belong to
    either of two clusters would be put in the gap between them.

    Examples
    --------
    >>> float(loss(np.ones((3, 2)), np.ones((3, 2))))
    0.0
    """
    chex.assert_equal_shape([z, places])
    squares = (((z - places) / _SMALL_ERROR) ** 2).sum(axis=1)
    return ((1 + squares) ** (_ERROR_POWER / 2) - 1).mean() / 5


def fit_networks(
    key: Array,
    model: AutoEncoder,
    params: Params,
    x: ArrayLike,
    z: ArrayLike,
    *,
    n_steps: int = 800,
    learning_rate: float = 4e-3,
) -> Params:
    """Teach any encoder to map the rows `x` to their layout `z`, and the decoder to map it back.

    Start a trainer from the result. From random weights, a rolled-up sheet stays folded and a loop
    twisted. Both `x` and `z` should be centred, with a spread of about 1. BatchNorm's running
    averages are left for the trainer to learn.

    Examples
    --------
    >>> from jlpae import MLP
    >>> key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(200, 3))
    >>> model = AutoEncoder(MLP((32,), 2), MLP((32,), 3))
    >>> params = fit_networks(key, model, model.init(key, x)["params"], x, x[:, :2], n_steps=400)
    >>> bool(abs(model.apply({"params": params}, x).z - x[:, :2]).mean() < 0.1)
    True
    """
    x, z = np.asarray(x, np.float32), np.asarray(z, np.float32)
    if len(x) != len(z):
        raise InputError(f"x has {len(x)} rows, but z has {len(z)}.")
    # Anchors are on the layout already, so only their decoder has anything to learn.
    names = ["decoder"] if isinstance(model.encoder, AnchorEncoder) else ["encoder", "decoder"]
    taught = {name: params[name] for name in names if name in params}
    zeros = jax.tree.map(np.zeros_like, taught)
    state = taught, optax.ScaleByAdamState(np.int32(0), zeros, zeros)
    # On a CPU, convolutions inside a compiled loop are ten times slower than outside one.
    size = _ROUND_STEPS if all(leaf.ndim < 4 for leaf in jax.tree.leaves(taught)) else 1
    numbers = np.arange(n_steps + -n_steps % size).reshape(-1, size)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    for rates in (learning_rate * (1 - numbers / n_steps)).clip(0).astype(np.float32):
        rows = rng.integers(len(x), size=(size, _BATCH_ROWS))
        state = _steps(state, params, x[rows], z[rows], rates, model=model, names=tuple(names))
    return {**params, **state[0]}


@functools.partial(program, static=("model", "names"))
def _steps(
    state: Any, fixed: Params, *batches: Array, model: AutoEncoder, names: tuple[str, ...]
) -> tuple[Params, optax.OptState]:
    key, logits = jax.random.key(0), {"logits": True} if model.likelihood == "bernoulli" else {}

    def errors(bound: AutoEncoder, x: Array, z: Array, **mode: bool) -> Array:
        error = row_errors(model.likelihood, bound.decode(z, **mode, **logits), x).sum()
        if "encoder" in names:
            error += ((bound.encode(x, **mode).mean - z) ** 2).sum()
        return error

    model_state = state_of(model.init(key, batches[0][0], batches[1][0], method=errors))

    def loss_fn(taught: Params, x: Array, z: Array, count: Array) -> Array:
        variables = {"params": {**fixed, **taught}, **model_state}
        if not model_state:
            return errors(model.bind(variables), x, z)
        rngs = {"dropout": jax.random.fold_in(key, count)}
        return errors(model.bind(variables, rngs=rngs, mutable=[*model_state]), x, z, train=True)

    def step(state: Any, batch: tuple[Array, ...]) -> tuple[Any, None]:
        (taught, moments), (x, z, rate) = state, batch
        updates, moments = _ADAM.update(jax.grad(loss_fn)(taught, x, z, moments.count), moments)
        return (optax.apply_updates(taught, optax.tree.scale(-rate, updates)), moments), None

    if len(batches[0]) == 1:  # a scan would be a loop even so
        return step(state, tuple(part[0] for part in batches))[0]
    return jax.lax.scan(step, state, batches)[0]

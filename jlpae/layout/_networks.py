"""Fitting networks to a layout, and holding them to it."""

import functools
from typing import Any

import chex
import jax
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike

from jlpae._math.meshes import on_any_mesh
from jlpae._math.programs import program
from jlpae._math.trees import Params, state_of
from jlpae._models.anchors import AnchorEncoder
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.likelihoods import row_errors
from jlpae._support.errors import InputError

_BATCH_ROWS, _ROUND_STEPS = 128, 25
_ADAM = optax.scale_by_adam(b2=0.99)
# In a map of unit spread, errors under this length count by their square.
_SMALL_ERROR = 0.0125
_ERROR_POWER = 0.7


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

    return jax.lax.scan(step, state, batches)[0]

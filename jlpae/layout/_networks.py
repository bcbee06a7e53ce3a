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
from jlpae._math.padding import padded
from jlpae._math.trees import Params
from jlpae._models.autoencoder import AutoEncoder
from jlpae._support.errors import InputError

_BATCH_ROWS = 128
_ADAM = optax.scale_by_adam(b2=0.99)
_init = jax.jit(_ADAM.init)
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
    twisted. Both `x` and `z` should be centred, with a spread of about 1.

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
    state, both = (params, _init(params)), jax.device_put((padded(x), padded(z)))
    for step in range(n_steps):
        state = _step(key, step, state, *both, len(x), learning_rate * (1 - step / n_steps), model)
    return state[0]


@functools.partial(jax.jit, static_argnames="model")
def _step(
    key: Array,
    step: Array,
    state: tuple[Any, optax.OptState],
    x: Array,
    layout: Array,
    n_rows: Array,
    learning_rate: Array,
    model: AutoEncoder,
) -> tuple[Any, optax.OptState]:
    rows = jax.random.randint(jax.random.fold_in(key, step), (_BATCH_ROWS,), 0, n_rows)

    def loss_fn(params: Any) -> Array:
        posterior: Any = model.apply({"params": params}, x[rows], method="encode")
        decoded: Any = model.apply({"params": params}, layout[rows], method="decode")
        return ((posterior.mean - layout[rows]) ** 2).sum() + ((decoded - x[rows]) ** 2).sum()

    params, opt_state = state
    gradients = jax.grad(loss_fn)(params)
    updates, opt_state = _ADAM.update(gradients, opt_state)
    updates = optax.tree.scale(-learning_rate, updates)
    return optax.apply_updates(params, updates), opt_state

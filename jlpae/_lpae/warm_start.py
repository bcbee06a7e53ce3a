"""Fitting the networks to a layout. From random weights, a rolled-up sheet stays folded."""

import functools
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jlpae._math.padding import padded
from jlpae._models.autoencoder import AutoEncoder

_BATCH_ROWS = 128
_ADAM = optax.scale_by_adam(b2=0.99)
_init = jax.jit(_ADAM.init)


def fit_to_layout(
    key: Array,
    model: AutoEncoder,
    params: Any,
    x: np.ndarray,
    layout: np.ndarray,
    *,
    n_steps: int,
    learning_rate: float,
) -> Any:
    """Teach the encoder to map the rows `x` to `layout`, and the decoder to map it back."""
    n_rows, state = len(x), (params, _init(params))
    both = jax.device_put((padded(x), padded(layout.astype(np.float32))))
    for step in range(n_steps):
        state = _step(key, step, state, *both, n_rows, learning_rate * (1 - step / n_steps), model)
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

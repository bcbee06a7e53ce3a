"""Fitting the networks to a layout. From random weights, a rolled-up sheet stays folded."""

import functools
from typing import Any

import jax
import optax
from jax import Array

from jlpae._models.autoencoder import AutoEncoder

_BATCH_ROWS = 128


def fit_to_layout(
    key: Array,
    model: AutoEncoder,
    params: Any,
    x: Array,
    layout: Array,
    *,
    n_steps: int,
    learning_rate: float,
) -> Any:
    """Teach the encoder to map the rows `x` to `layout`, and the decoder to map it back."""
    state = params, jax.jit(_optimizer(n_steps, learning_rate).init)(params)
    for step in range(n_steps):
        state = _step(key, step, state, x, layout, model, n_steps, learning_rate)
    return state[0]


def _optimizer(n_steps: int, learning_rate: float) -> optax.GradientTransformation:
    return optax.adam(optax.linear_schedule(learning_rate, 0.0, n_steps), b2=0.99)


@functools.partial(jax.jit, static_argnames=("model", "n_steps", "learning_rate"))
def _step(
    key: Array,
    step: Array,
    state: tuple[Any, optax.OptState],
    x: Array,
    layout: Array,
    model: AutoEncoder,
    n_steps: int,
    learning_rate: float,
) -> tuple[Any, optax.OptState]:
    rows = jax.random.randint(jax.random.fold_in(key, step), (_BATCH_ROWS,), 0, len(x))

    def loss_fn(params: Any) -> Array:
        posterior: Any = model.apply({"params": params}, x[rows], method="encode")
        decoded: Any = model.apply({"params": params}, layout[rows], method="decode")
        return ((posterior.mean - layout[rows]) ** 2).sum() + ((decoded - x[rows]) ** 2).sum()

    params, opt_state = state
    gradients = jax.grad(loss_fn)(params)
    updates, opt_state = _optimizer(n_steps, learning_rate).update(gradients, opt_state)
    return optax.apply_updates(params, updates), opt_state

"""p(x | z): how a decoder's output is compared with a row."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jlpae._support.errors import InputError

LIKELIHOODS = ("gaussian", "bernoulli")


def row_errors(likelihood: str, output: Array, x: Array) -> Array:
    """Squared distances, or nats from logits. Either is 0 for a row that is decoded exactly."""
    if output.shape != x.shape:
        raise InputError(
            f"The decoder returns rows of shape {output.shape[1:]}, "
            f"but the data's have shape {x.shape[1:]}."
        )
    if likelihood == "gaussian":
        return _row_sums((output - x) ** 2)
    return _row_sums(optax.sigmoid_binary_cross_entropy(output, x) - _entropy(x))


def error_of_the_mean(likelihood: str, x: Array, valid: Array | None = None) -> Array:
    """The mean of `row_errors` if every row is decoded as the mean row."""
    x, is_real = jnp.asarray(x).reshape(len(x), -1), None if valid is None else valid[:, None]
    if likelihood == "gaussian":
        return x.var(axis=0, where=is_real).sum()
    mean = x.mean(axis=0, where=is_real).clip(0, 1)
    return (_entropy(mean) - _entropy(x).mean(axis=0, where=is_real)).sum()


def log_probability(likelihood: str, output: Array, x: Array, noise_variance: Any) -> Array:
    """log p(x | z) of each row."""
    errors = row_errors(likelihood, output, x)
    if likelihood == "bernoulli":
        return -errors - _row_sums(_entropy(x))
    return -(errors / noise_variance + x[0].size * jnp.log(2 * jnp.pi * noise_variance)) / 2


def check_range(likelihood: str, values: Any) -> None:
    """Traced values cannot be checked. Outside the range, their error is not finite."""
    if likelihood == "bernoulli" and not isinstance(values, jax.core.Tracer):
        low, high = float(values.min()), float(values.max())
        if not 0 <= low <= high <= 1:
            raise InputError(
                "likelihood='bernoulli' needs values from 0 to 1, "
                f"but these go from {low:.3g} to {high:.3g}."
            )


def _entropy(p: Array) -> Array:
    p = jax.lax.stop_gradient(jnp.asarray(p, jnp.result_type(p, jnp.float32)))
    return jax.scipy.special.entr(p) + jax.scipy.special.entr(1 - p)


def _row_sums(cells: Array) -> Array:
    return cells.reshape(len(cells), -1).sum(axis=1)

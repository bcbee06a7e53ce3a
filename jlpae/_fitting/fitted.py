"""A trained model, as functions of rows in the user's units."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._fitting import rows
from jlpae._fitting.preprocessing import Preprocessing, from_features, to_features
from jlpae._models.architectures import Architecture
from jlpae._models.autoencoder import AutoEncoder

# The networks always see this many rows. So each compiles once, and a row's result does not
# depend, even in the last bit, on how many others come with it.
BLOCK_ROWS = 128


class Mixture(NamedTuple):
    """Gaussians with diagonal covariances: the latent density of a model with no prior."""

    weights: np.ndarray  # (m,)
    means: np.ndarray  # (m, n_components)
    stds: np.ndarray


class Fitted(NamedTuple):
    sizes: Architecture
    model: AutoEncoder
    params: Any
    preprocessing: Preprocessing
    row_shape: tuple[int, ...]
    unit: float = 1.0  # the length, in the data, of 1 in the networks' latent space
    mixture: Mixture | None = None
    novelty: tuple[float, ...] = ()  # see `novelty.py`


class Functions(NamedTuple):
    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]
    log_density: Callable[[Array], Array]


def encode(fitted: Fitted, source: rows.Source) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's mean and standard deviation for each row."""
    parts = []
    for part in rows.block_slices(source):
        block = rows.take(source, part)
        rows.check_finite(block, part)
        with np.errstate(over="ignore", invalid="ignore"):
            features = to_features(fitted.preprocessing, block)
            parts.append(_in_blocks(_posterior, fitted, features))
        _check_result(parts[-1], part.start, "X")
    both = np.concatenate(parts).astype(float) * fitted.unit
    return both[:, 0], both[:, 1]


def decode(fitted: Fitted, z: np.ndarray) -> np.ndarray:
    """Flat rows in the data's units."""
    features = _in_blocks(_decode, fitted, z / fitted.unit)
    _check_result(features, 0, "Z")
    return from_features(fitted.preprocessing, features.astype(float))


def log_density(fitted: Fitted, z: np.ndarray) -> np.ndarray:
    return _in_blocks(_log_density, fitted, z / fitted.unit).astype(float) - _log_volume(fitted)


def sample_latents(fitted: Fitted, seed: int, n: int) -> np.ndarray:
    starts = np.arange(0, n, BLOCK_ROWS)
    blocks = [_sample(fitted.model, fitted.params, np.uint32(seed), start) for start in starts]
    return np.concatenate(blocks)[:n].astype(float) * fitted.unit


def pure_functions(fitted: Fitted) -> Functions:
    """`encode`, `decode` and `log_density` in JAX alone."""
    steps, parts = fitted.preprocessing, (fitted.model, fitted.params, fitted.mixture)

    def encode(x: Array) -> Array:
        x = _checked_rows(x, math.prod(fitted.row_shape), "x")
        return _posterior(*parts, fitted.sizes, to_features(steps, x))[:, 0] * fitted.unit

    def decode(z: Array) -> Array:
        z = _checked_rows(z, fitted.sizes.n_components, "z")
        features = _decode(*parts, fitted.sizes, z / fitted.unit)
        return from_features(steps, features).reshape(z.shape[0], *fitted.row_shape)

    def log_density(z: Array) -> Array:
        z = _checked_rows(z, fitted.sizes.n_components, "z")
        return _log_density(*parts, fitted.sizes, z / fitted.unit) - _log_volume(fitted)

    return Functions(*map(_in_full_precision, (encode, decode, log_density)))


def _in_full_precision(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    # Accelerators would round the products, and a map's fine detail with them.
    return jax.default_matmul_precision("highest")(function)


def _checked_rows(x: Array, n_columns: int, name: str) -> Array:
    x = jnp.asarray(x)
    if x.ndim < 2 or math.prod(x.shape[1:]) != n_columns:
        raise ValueError(f"{name} must be rows of {n_columns} numbers, not of shape {x.shape}.")
    return x.reshape(x.shape[0], n_columns)


def _log_volume(fitted: Fitted) -> float:
    return fitted.sizes.n_components * math.log(fitted.unit)


def _posterior(model: AutoEncoder, params: Any, _: Any, sizes: Architecture, x: Array) -> Array:
    x = x.reshape(x.shape[0], *sizes.feature_shape)
    posterior: Any = model.apply({"params": params}, x, method="encode")
    return jnp.stack(posterior, axis=1)


def _decode(model: AutoEncoder, params: Any, _: Any, sizes: Architecture, z: Array) -> Array:
    features: Any = model.apply({"params": params}, z, method="decode")
    return features.reshape(z.shape[0], math.prod(sizes.feature_shape))


def _log_density(
    model: AutoEncoder, params: Any, mixture: Mixture | None, sizes: Architecture, z: Array
) -> Any:
    if mixture is None:
        return model.apply({"params": params}, z, method="log_density")
    each = jax.scipy.stats.norm.logpdf(z[:, None], mixture.means, mixture.stds).sum(axis=2)
    return jax.nn.logsumexp(each + jnp.log(mixture.weights), axis=1)


@functools.partial(jax.jit, static_argnums=0)
def _sample(model: AutoEncoder, params: Any, seed: Array, start: Array) -> Any:
    key = jax.random.fold_in(jax.random.key(seed), start)
    return model.apply({"params": params}, key, BLOCK_ROWS, method="sample")


@functools.partial(jax.jit, static_argnums=(0, 1, 4))
def _apply(function: Callable[..., Array], *arguments: Any) -> Array:
    with jax.default_matmul_precision("highest"):
        return function(*arguments)


def _in_blocks(function: Callable[..., Array], fitted: Fitted, inputs: np.ndarray) -> np.ndarray:
    n = len(inputs)
    padded = np.zeros((-(-n // BLOCK_ROWS) * BLOCK_ROWS, inputs.shape[1]), np.float32)
    with np.errstate(over="ignore"):
        padded[:n] = inputs
    fixed = function, fitted.model, fitted.params, fitted.mixture, fitted.sizes
    results = [_apply(*fixed, block) for block in padded.reshape(-1, BLOCK_ROWS, inputs.shape[1])]
    return np.concatenate([np.asarray(result) for result in results])[:n]


def _check_result(result: np.ndarray, first_row: int, name: str) -> None:
    finite = np.isfinite(result).reshape(len(result), -1).all(axis=1)
    if not finite.all():
        raise ValueError(
            f"The result for row {first_row + finite.argmin()} of {name} is not finite: the row is "
            "too far from the training data for float32. Is it in the same units?"
        )

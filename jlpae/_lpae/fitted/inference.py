"""A trained model, as functions of rows in the user's units."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, check_counts, from_features, to_features
from jlpae._data.sizes import Sizes
from jlpae._math.meshes import on_each
from jlpae._math.programs import program
from jlpae._models.architectures import Architecture
from jlpae._models.autoencoder import AutoEncoder
from jlpae._support.errors import InputError

# On each device the networks always see so many rows. So each compiles once, and a row's result
# does not depend, even in the last bit, on how many others come with it.
_ROWS_ON_CPU, _ROWS_ON_ACCELERATOR = 256, 4096
_SAMPLED_ROWS = 128


class Mixture(NamedTuple):
    """Gaussians with diagonal covariances: the latent density of a model with no prior."""

    weights: np.ndarray  # (m,)
    means: np.ndarray  # (m, n_components)
    stds: np.ndarray


class FittedAutoEncoder(NamedTuple):
    architecture: Architecture
    model: AutoEncoder
    params: Any
    preprocessing: Preprocessing
    row_shape: tuple[int, ...]
    unit: float = 1.0  # the length, in the data, of 1 in the networks' latent space
    mixture: Mixture | None = None
    novelty: tuple[float, ...] = ()  # see `novelty.py`
    # Of the training rows, if the preprocessing does not centre them.
    mean: np.ndarray | None = None
    sizes: Sizes | None = None
    held_out_scores: tuple[float, ...] = ()  # see `holding_out.py`
    glimpse: str = ""  # of the training rows
    devices: tuple[jax.Device, ...] = ()  # that share the rows


class Functions(NamedTuple):
    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]
    log_density: Callable[[Array], Array]


def encode(fitted: FittedAutoEncoder, source: rows.Source) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's mean and standard deviation for each row."""
    parts = []
    for part in rows.block_slices(source):
        block = rows.take(source, part)
        rows.check_finite(block, part)
        check_counts(fitted.preprocessing, block)
        with np.errstate(over="ignore", invalid="ignore"):
            features = to_features(fitted.preprocessing, block)
            parts.append(_in_blocks(_posterior, fitted, features))
        _check_result(parts[-1], part.start, "X")
    both = np.concatenate(parts).astype(float) * fitted.unit
    return both[:, 0], both[:, 1]


def encode_some(fitted: FittedAutoEncoder, source: rows.Source, indices: np.ndarray) -> np.ndarray:
    """The posterior's mean for the rows at some sorted indices."""
    parts = rows.block_slices(source, 0, len(indices))
    return np.concatenate([encode(fitted, rows.take(source, indices[part]))[0] for part in parts])


def decode(fitted: FittedAutoEncoder, z: np.ndarray) -> np.ndarray:
    """Flat rows in the data's units."""
    return from_features(fitted.preprocessing, decode_features(fitted, z))


def decode_features(fitted: FittedAutoEncoder, z: np.ndarray) -> np.ndarray:
    features = _in_blocks(_decode, fitted, z / fitted.unit)
    _check_result(features, 0, "Z")
    return features.astype(float)


def log_density(fitted: FittedAutoEncoder, z: np.ndarray) -> np.ndarray:
    return _in_blocks(_log_density, fitted, z / fitted.unit).astype(float) - _log_volume(fitted)


def sample_latents(fitted: FittedAutoEncoder, seed: int, n: int) -> np.ndarray:
    starts = np.arange(0, n, _SAMPLED_ROWS)
    blocks = [_sample(fitted.params, np.uint32(seed), at, model=fitted.model) for at in starts]
    return np.concatenate(blocks)[:n].astype(float) * fitted.unit


def pure_functions(fitted: FittedAutoEncoder) -> Functions:
    """`encode`, `decode` and `log_density` in JAX alone."""
    preprocessing, architecture = fitted.preprocessing, fitted.architecture
    parts = fitted.model, fitted.params, fitted.mixture, architecture

    def encode(x: Array) -> Array:
        return _posterior(*parts, to_features(preprocessing, x))[:, 0] * fitted.unit

    def decode(z: Array) -> Array:
        features = _decode(*parts, z / fitted.unit)
        return from_features(preprocessing, features).reshape(z.shape[0], *fitted.row_shape)

    def log_density(z: Array) -> Array:
        return _log_density(*parts, z / fitted.unit) - _log_volume(fitted)

    point = (architecture.n_components,)
    return Functions(
        _on_one_or_many(encode, fitted.row_shape, "x"),
        _on_one_or_many(decode, point, "z"),
        _on_one_or_many(log_density, point, "z"),
    )


def weight_shapes(model: AutoEncoder, architecture: Architecture) -> Any:
    """The tree of the model's parameters, with shapes in place of arrays."""

    def init(x: Array) -> Any:
        key = jax.random.key(0)
        return model.init(key, key[None], x).get("params", {})

    return jax.eval_shape(init, jax.ShapeDtypeStruct((1, *architecture.feature_shape), np.float32))


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """For training and inference alike: accelerators would round away a map's fine detail."""
    return jax.default_matmul_precision("highest")


def _on_one_or_many(
    function: Callable[[Array], Array], row_shape: tuple[int, ...], name: str
) -> Callable[[Array], Array]:
    """Let a function of flat rows take shaped rows, and a single row, as `vmap` passes it."""
    size = math.prod(row_shape)

    @functools.wraps(function)
    def flexible(values: Array) -> Array:
        values = jnp.asarray(values)
        with full_precision():
            if values.ndim > 1 and math.prod(values.shape[1:]) == size:
                return function(values.reshape(values.shape[0], size))
            if values.shape in (row_shape, (size,)):
                return function(values.reshape(1, size))[0]
        raise InputError(f"{name} must be rows of {size} numbers, not of shape {values.shape}.")

    return flexible


def _log_volume(fitted: FittedAutoEncoder) -> float:
    return fitted.architecture.n_components * math.log(fitted.unit)


def _posterior(
    model: AutoEncoder, params: Any, _: Any, architecture: Architecture, x: Array
) -> Array:
    x = x.reshape(x.shape[0], *architecture.feature_shape)
    posterior: Any = model.apply({"params": params}, x, method="encode")
    return jnp.stack(posterior, axis=1)


def _decode(model: AutoEncoder, params: Any, _: Any, architecture: Architecture, z: Array) -> Array:
    features: Any = model.apply({"params": params}, z, method="decode")
    return features.reshape(z.shape[0], math.prod(architecture.feature_shape))


def _log_density(
    model: AutoEncoder, params: Any, mixture: Mixture | None, architecture: Architecture, z: Array
) -> Any:
    if mixture is None:
        return model.apply({"params": params}, z, method="log_density")
    each = jax.scipy.stats.norm.logpdf(z[:, None], mixture.means, mixture.stds).sum(axis=2)
    return jax.nn.logsumexp(each + jnp.log(mixture.weights), axis=1)


@functools.partial(program, static=("model",))
def _sample(params: Any, seed: Array, start: Array, *, model: AutoEncoder) -> Any:
    key = jax.random.fold_in(jax.random.key(seed), start)
    with full_precision():
        return model.apply({"params": params}, key, _SAMPLED_ROWS, method="sample")


@functools.cache
def _compiled(function: Callable[..., Array]) -> Callable[..., Array]:
    def apply(params: Any, mixture: Any, block: Array, *, model: Any, architecture: Any) -> Array:
        return function(model, params, mixture, architecture, block)

    return program(apply, static=("model", "architecture"))


def _in_blocks(
    function: Callable[..., Array], fitted: FittedAutoEncoder, inputs: np.ndarray
) -> np.ndarray:
    n, devices = len(inputs), fitted.devices
    size = _ROWS_ON_CPU if jax.default_backend() == "cpu" else _ROWS_ON_ACCELERATOR
    size *= max(len(devices), 1)
    padded = np.zeros((math.ceil(n / size), size, inputs.shape[1]), np.float32)
    with np.errstate(over="ignore"):
        padded.reshape(-1, inputs.shape[1])[:n] = inputs
    arrays = on_each(devices, (fitted.params, fitted.mixture))
    apply = functools.partial(
        _compiled(function), *arrays, model=fitted.model, architecture=fitted.architecture
    )
    with full_precision():
        results = [apply(on_each(devices, block, split=True)) for block in padded]
    return np.concatenate([np.asarray(result) for result in results])[:n]


def _check_result(result: np.ndarray, first_row: int, name: str) -> None:
    finite = np.isfinite(result).reshape(len(result), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"The result for row {first_row + finite.argmin()} of {name} is not finite: the row is "
            "too far from the training data for float32. Is it in the same units?"
        )

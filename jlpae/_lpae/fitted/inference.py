"""A trained model, as functions of rows in the user's units."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, as_measured, check_counts, to_features
from jlpae._data.units import Sizes
from jlpae._math.meshes import on_each
from jlpae._math.programs import program
from jlpae._math.trees import Variables
from jlpae._models.architectures import Architecture
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.likelihoods import check_range
from jlpae._support.errors import InputError

# On each device the networks always see so many rows. So each compiles once, and a row's result
# does not depend, even in the last bit, on how many others come with it.
_ROWS_ON_CPU, _ROWS_ON_ACCELERATOR = 256, 4096
_SAMPLED_ROWS = 128
_CACHED_ENTRIES, _LEAST_PIECE = 2**17, 128


class ConstraintResult(NamedTuple):
    value: float  # the mean over the last round's batches
    bound: float
    met: bool


class FitSummary(NamedTuple):
    """How a fit went. Each field becomes an attribute of the estimator."""

    constraints: dict[str, ConstraintResult]
    history: dict[str, np.ndarray]
    stop_reason: str
    neighbor_emphasis: float
    noise_variance: float
    n_devices: int


class Mixture(NamedTuple):
    """Gaussians with diagonal covariances: the latent density of a model with no prior."""

    weights: np.ndarray  # (m,)
    means: np.ndarray  # (m, n_components)
    stds: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Networks:
    """What maps between features and the latent space, as a pytree."""

    variables: Variables
    mixture: Mixture | None
    model: AutoEncoder = dataclasses.field(metadata={"static": True})
    architecture: Architecture = dataclasses.field(metadata={"static": True})

    def apply(self, *args: Any, **options: Any) -> Any:
        return self.model.apply(self.variables, *args, **options)


class FittedAutoEncoder(NamedTuple):
    architecture: Architecture
    model: AutoEncoder
    params: Any
    preprocessing: Preprocessing
    row_shape: tuple[int, ...]
    unit: float = 1.0  # the length, in the data, of 1 in the networks' latent space
    mixture: Mixture | None = None
    novelty: tuple[float, ...] = ()  # see `calibration.py`
    # Of the training rows, if the preprocessing does not centre them.
    mean: np.ndarray | None = None
    sizes: Sizes | None = None
    held_out_scores: tuple[float, ...] = ()  # see `held_out.py`
    glimpse: str = ""  # of the training rows
    n_devices: int | None = None  # that share the rows
    model_state: Variables = None  # such as BatchNorm's statistics
    # For training further: γ, and whether equation 1 alone would undo what shaped the map.
    scale: float | None = None
    is_shaped: bool | None = None

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **(self.model_state or {})}

    @property
    def networks(self) -> Networks:
        return Networks(self.variables, self.mixture, self.model, self.architecture)

    def cell_variance(self, of_features: float) -> float:
        """That of a standardised cell, from that of a whole row of features."""
        unit = self.preprocessing.scale * (self.preprocessing.row_length or 1)
        return of_features / len(self.preprocessing.center) * unit**2


def encode(fitted: FittedAutoEncoder, source: rows.Source) -> tuple[np.ndarray, np.ndarray]:
    """The posterior's mean and standard deviation for each row."""
    both = _of_rows(_posterior_of, fitted, source) * fitted.unit
    return both[:, 0], both[:, 1]


def encode_some(fitted: FittedAutoEncoder, source: rows.Source, indices: np.ndarray) -> np.ndarray:
    """The posterior's mean for the rows at some sorted indices."""
    parts = rows.block_slices(source, 0, len(indices))
    return np.concatenate([encode(fitted, rows.take(source, indices[part]))[0] for part in parts])


def decode_features(fitted: FittedAutoEncoder, z: np.ndarray, logits: bool = False) -> np.ndarray:
    features = _in_blocks(_features_at, fitted, z / fitted.unit, logits=logits)
    _check_result(features, 0, "Z")
    return features.astype(float)


def log_density(fitted: FittedAutoEncoder, z: np.ndarray) -> np.ndarray:
    density = _in_blocks(log_density_at, fitted, z / fitted.unit).astype(float)
    return density - z.shape[1] * math.log(fitted.unit)


def log_likelihood(
    fitted: FittedAutoEncoder, source: rows.Source, noise_variance: float, seed: int, n_samples: int
) -> np.ndarray:
    """In the data's units, where a cell's noise has this variance after `standardize`."""
    preprocessing, likelihood = fitted.preprocessing, fitted.model.likelihood
    if preprocessing.counts or preprocessing.row_length:
        raise InputError(
            "This model ignores each row's total or length, so it gives rows no likelihood. "
            "Fit one without normalize_counts, and under another metric."
        )
    for part in rows.block_slices(source):
        check_range(likelihood, rows.take(rows.plain(source), part))
    variance = noise_variance / preprocessing.scale**2
    arguments = np.uint32(seed), np.float32(variance)
    nats = _of_rows(_log_likelihood, fitted, source, *arguments, n_samples=n_samples)
    if likelihood == "bernoulli":
        return nats
    # One feature is the length of all that the axes leave out, where each dimension has its noise.
    n_left_out = len(preprocessing.center) - math.prod(fitted.architecture.feature_shape)
    log_volume = np.log(preprocessing.scale * preprocessing.column_scale).sum()
    return nats - n_left_out * math.log(2 * math.pi * variance) / 2 - log_volume


def sample_latents(fitted: FittedAutoEncoder, seed: int, n: int) -> np.ndarray:
    starts = np.arange(0, n, _SAMPLED_ROWS)
    blocks = [_sample(fitted.networks, np.uint32(seed), at) for at in starts]
    return np.concatenate(blocks)[:n].astype(float) * fitted.unit


def typical_rows(fitted: FittedAutoEncoder, n: int) -> np.ndarray:
    """Fixed draws from the density on the map, decoded and as `measured` would give them."""
    if fitted.mixture is None:
        z = sample_latents(fitted, 0, n)
    else:
        weights, means, stds = fitted.mixture
        drawn = np.searchsorted(weights.cumsum(), (np.arange(n) + 0.5) / n)
        z = np.random.default_rng(0).normal(means[drawn], stds[drawn]) * fitted.unit
    return as_measured(fitted.preprocessing, decode_features(fitted, z))


def variable_shapes(model: AutoEncoder, architecture: Architecture) -> Variables:
    """The tree of the model's variables, with shapes in place of arrays."""

    def init(x: Array) -> Any:
        key = jax.random.key(0)
        return {"params": {}, **model.init(key, key[None], x)}

    return jax.eval_shape(init, jax.ShapeDtypeStruct((1, *architecture.feature_shape), np.float32))


def full_precision() -> Any:
    """For training and inference alike: accelerators would round away a map's fine detail."""
    return jax.default_matmul_precision("highest")


def _posterior_of(networks: Networks, x: Array) -> Array:
    x = x.reshape(x.shape[0], *networks.architecture.feature_shape)
    return jnp.stack(networks.apply(x, method="encode"), axis=1)


def _features_at(networks: Networks, z: Array, *, logits: bool) -> Array:
    features = networks.apply(z, logits=logits, method="decode")
    return features.reshape(z.shape[0], math.prod(networks.architecture.feature_shape))


def log_density_at(networks: Networks, z: Array) -> Array:
    if (mixture := networks.mixture) is None:
        return networks.apply(z, method="log_density")
    each = jax.scipy.stats.norm.logpdf(z[:, None], mixture.means, mixture.stds).sum(axis=2)
    return jax.nn.logsumexp(each + jnp.log(mixture.weights), axis=1)


def _log_likelihood(
    networks: Networks, x: Array, seed: Array, variance: Array, *, n_samples: int
) -> Array:
    x = x.reshape(x.shape[0], *networks.architecture.feature_shape)
    key = jax.random.key(seed)
    return networks.apply(key, x, n_samples, noise_variance=variance, method="log_likelihood")


@program
def _sample(networks: Networks, seed: Array, start: Array) -> Array:
    key = jax.random.fold_in(jax.random.key(seed), start)
    with full_precision():
        return networks.apply(key, _SAMPLED_ROWS, method="sample")


_compiled = functools.cache(functools.partial(program, static=("n_samples", "logits")))


def _of_rows(
    function: Callable[..., Array],
    fitted: FittedAutoEncoder,
    source: rows.Source,
    *args: Any,
    **static: Any,
) -> np.ndarray:
    """A function of the networks and of features, for all of the user's rows."""
    parts = []
    for part in rows.block_slices(source):
        features = _read_features(fitted.preprocessing, source, part)
        parts.append(_in_blocks(function, fitted, features, *args, **static))
        _check_result(parts[-1], part.start, "X")
    return np.concatenate(parts).astype(float)


def _read_features(preprocessing: Preprocessing, source: rows.Source, part: slice) -> np.ndarray:
    """`to_features` of some checked rows. Dense ones go in pieces that stay in the CPU's cache."""
    size, pieces = max(_CACHED_ENTRIES // len(preprocessing.center), _LEAST_PIECE), []
    size = size if isinstance(source, np.ndarray) else part.stop
    for first in range(part.start, part.stop, size):
        block = rows.take(source, piece := slice(first, min(first + size, part.stop)))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            pieces.append(to_features(preprocessing, block).astype(np.float32))
        if not np.isfinite(pieces[-1]).all():  # as they must be if a cell is not
            rows.check_finite(block, piece)
        check_counts(preprocessing, block)
    return np.concatenate(pieces)


def _in_blocks(
    function: Callable[..., Array],
    fitted: FittedAutoEncoder,
    inputs: np.ndarray,
    *args: Any,
    **static: Any,
) -> np.ndarray:
    n, is_cpu = len(inputs), jax.default_backend() == "cpu"
    # A host may call this alone, and on another machine than the fit's.
    devices = jax.local_devices()[: fitted.n_devices or (1 if is_cpu else None)]
    size = len(devices) * (_ROWS_ON_CPU if is_cpu else _ROWS_ON_ACCELERATOR)
    padded = np.zeros((math.ceil(n / size), size, inputs.shape[1]), np.float32)
    with np.errstate(over="ignore"):
        padded.reshape(-1, inputs.shape[1])[:n] = inputs
    apply = functools.partial(_compiled(function), on_each(devices, fitted.networks), **static)
    with full_precision():
        results = [apply(on_each(devices, block, split=True), *args) for block in padded]
    return np.concatenate([np.asarray(result) for result in results])[:n]


def _check_result(result: np.ndarray, first_row: int, name: str) -> None:
    finite = np.isfinite(result).reshape(len(result), -1).all(axis=1)
    if not finite.all():
        raise InputError(
            f"The result for row {first_row + finite.argmin()} of {name} is not finite: the row is "
            "too far from the training data for float32. Is it in the same units?"
        )

"""Between a fitted estimator and a Flax module with its parameters."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, from_features, to_features
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.calibration import calibrate
from jlpae._lpae.fitted.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.fitted.novelty import squared_errors
from jlpae._lpae.parameters import as_parameters
from jlpae._lpae.prepare.pool import Reader, make_pool
from jlpae._lpae.prepare.selection import select_rows
from jlpae._lpae.run import Run
from jlpae._lpae.summary import FitSummary
from jlpae._math.trees import Aux, Params
from jlpae._models.architectures import Architecture
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.gaussian import Gaussian
from jlpae._support.errors import InputError
from jlpae.metrics._judging import judged_sample

_NO_REACH = 1e300  # no row counts as an outlier


@dataclasses.dataclass(frozen=True, eq=False)  # hashed by identity, as it holds arrays
class Origin:
    """The fit that a module came from."""

    fitted: FittedAutoEncoder
    parameters: Mapping[str, Any]
    emphasis: float


class RawAutoEncoder(AutoEncoder):
    """A fitted model's networks, between the user's rows and the map's units."""

    origin: Origin = dataclasses.field(kw_only=True, repr=False)

    def encode(self, x: Array, *, aux: Aux = None, train: bool = False) -> Gaussian:
        mean, std = self._encode_features(self._features(x), aux, train)
        return Gaussian(mean * self._unit(), std * self._unit())

    def decode(self, z: Array, *, aux: Aux = None, train: bool = False) -> Array:
        with full_precision():
            return self._rows(super().decode(z / self._unit(), aux=aux, train=train))

    def log_density(self, z: Array) -> Array:
        density = self._required_prior().log_density(z / self._unit(), self._encode_features)
        return density - z.shape[1] * math.log(self._unit())

    def sample(self, key: Array, n: int) -> Array:
        return self._required_prior().sample(key, n, self._encode_features) * self._unit()

    def _kl(self, keys: Array, z: Array, posterior: Gaussian) -> Array:
        """A KL does not depend on the unit, so it is that of the networks themselves."""
        unit = self._unit()
        posterior = Gaussian(posterior.mean / unit, posterior.std / unit)
        return self._required_prior().kl(keys, z / unit, posterior, self._encode_features)

    def _encode_features(self, features: Array, aux: Aux = None, train: bool = False) -> Gaussian:
        with full_precision():
            return super().encode(features, aux=aux, train=train)

    def _unit(self) -> float:
        return self.origin.fitted.unit

    def _features(self, x: Array) -> Array:
        fitted, x = self.origin.fitted, jnp.asarray(x)
        features = to_features(fitted.preprocessing, x.reshape(len(x), -1))
        return features.reshape(len(x), *fitted.architecture.feature_shape)

    def _rows(self, features: Array) -> Array:
        fitted, n = self.origin.fitted, len(features)
        return from_features(fitted.preprocessing, features.reshape(n, -1)).reshape(
            n, *fitted.row_shape
        )


def to_flax(
    fitted: FittedAutoEncoder, parameters: Mapping[str, Any], emphasis: float
) -> tuple[AutoEncoder, Params]:
    model = fitted.model
    parts = model.encoder, model.decoder, model.prior, model.initial_std
    module = RawAutoEncoder(*parts, origin=Origin(fitted, parameters, emphasis))
    return module, jax.tree.map(jnp.array, fitted.params)


def from_flax(
    module: AutoEncoder,
    params: Params,
    source: rows.Source,
    row_shape: tuple[int, ...],
    defaults: Mapping[str, Any],
) -> tuple[dict[str, Any], FittedAutoEncoder, FitSummary]:
    """The estimator's parameters that are not defaults, the calibrated model, and a summary."""
    if not isinstance(module, AutoEncoder):
        raise InputError(f"module must be a jlpae.AutoEncoder, not a {type(module).__name__}.")
    statistics = rows.column_statistics(source, moments=True)
    if isinstance(module, RawAutoEncoder):
        fitted, parameters = module.origin.fitted, dict(module.origin.parameters)
        if rows.n_columns(source) != math.prod(fitted.row_shape):
            raise InputError(f"The module takes rows of shape {fitted.row_shape}, not {row_shape}.")
    else:
        fitted = _around(module, row_shape)._replace(mean=statistics.mean)
        parameters = {name: getattr(module, name) for name in ("encoder", "decoder", "prior")}
        parameters["n_components"] = fitted.architecture.n_components
    fitted = fitted._replace(params=jax.device_put(_used_params(fitted, params)), unit=1.0)
    used = as_parameters({**defaults, **parameters})
    reader = Reader(
        source, fitted.preprocessing, fitted.architecture.feature_shape, used.own_metric
    )
    pool = make_pool(reader, *select_rows(reader, Run(0, ()), takes_all=False), used, ())
    fitted = calibrate(fitted, source, pool, used.metric)[0]
    emphasis = module.origin.emphasis if isinstance(module, RawAutoEncoder) else 0.0
    return parameters, fitted, _summary(fitted, source, emphasis)


def _around(module: AutoEncoder, row_shape: tuple[int, ...]) -> FittedAutoEncoder:
    """A user's module, with a preprocessing that does nothing."""
    if type(module) is not AutoEncoder:
        raise InputError(
            f"A {type(module).__name__} could not be loaded again. Pass a plain jlpae.AutoEncoder, "
            "with your own code in its encoder, decoder and prior."
        )
    d, row = math.prod(row_shape), jax.ShapeDtypeStruct((1, *row_shape), np.float32)
    init = functools.partial(module.init_with_output, jax.random.key(0))
    architecture = Architecture(
        networks="dense",
        n_components=jax.eval_shape(init, row)[0].z.shape[1],
        feature_shape=row_shape,
        prior=None if module.prior is None else "own",
        initial_std=module.initial_std,
    )
    unchanged = Preprocessing(np.zeros(d), np.ones(d), 0.0, np.zeros(d), 1.0, None, _NO_REACH)
    return FittedAutoEncoder(architecture, module, None, unchanged, row_shape)


def _used_params(fitted: FittedAutoEncoder, params: Params) -> Params:
    wanted = inference.weight_shapes(fitted.model, fitted.architecture)
    used = {name: params.get(name) for name in wanted}
    found, needed = (
        jax.tree.map(np.shape, nn.FrozenDict(tree).unfreeze()) for tree in (used, wanted)
    )
    if found != needed:
        raise InputError(
            f"params does not fit the module on these rows: it needs the shapes {needed}. "
            'Pass state.params, or variables["params"].'
        )
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(used)):
        raise InputError("params holds NaN or infinity.")
    return jax.tree.map(lambda leaf: np.array(leaf, np.float32), nn.FrozenDict(used).unfreeze())


def _summary(fitted: FittedAutoEncoder, source: rows.Source, emphasis: float) -> FitSummary:
    """No step was taken here, so there is no history, and no constraint to report."""
    sample, preprocessing = judged_sample(source), fitted.preprocessing
    errors = squared_errors(fitted, sample, inference.encode(fitted, sample)[0])
    unit = preprocessing.scale * (preprocessing.row_length or 1)
    noise_variance = float(errors.mean()) * unit**2 / rows.n_columns(source)
    return FitSummary({}, {"step": np.zeros(0, int)}, "finished", emphasis, noise_variance, 1)

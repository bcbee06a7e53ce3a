"""A fitted model as pure JAX functions, which are pytrees of its arrays."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jlpae._data.preprocessing import Preprocessing, from_features, to_features
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import FittedAutoEncoder, Networks
from jlpae._models.architectures import Architecture
from jlpae._support.errors import InputError

_STATIC = {"static": True}
# The preprocessing branches on these, so they cannot be traced.
_SWITCHES = ("row_length", "row_mean", "counts")


class Functions(NamedTuple):
    encode: Callable[[Array], Array]
    decode: Callable[[Array], Array]
    log_density: Callable[[Array], Array]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Parts:
    """Models of one architecture differ only in its leaves, and so share a compilation."""

    networks: Networks
    unit: float
    numbers: dict[str, Any]  # of the preprocessing
    switches: tuple[tuple[str, Any], ...] = dataclasses.field(metadata=_STATIC)
    row_shape: tuple[int, ...] = dataclasses.field(metadata=_STATIC)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(**self.numbers, **dict(self.switches), reach=math.inf)

    @property
    def architecture(self) -> Architecture:
        return self.networks.architecture


def pure_functions(fitted: FittedAutoEncoder) -> Functions:
    numbers = fitted.preprocessing._asdict()
    switches = tuple((name, numbers.pop(name)) for name in _SWITCHES)
    del numbers["reach"], numbers["categories"], numbers["batches"]
    parts = _Parts(fitted.networks, fitted.unit, numbers, switches, fitted.row_shape)
    return Functions(*(Partial(function, parts) for function in _ON_ONE_OR_MANY))


def as_features(fitted: FittedAutoEncoder | _Parts, x: Array) -> Array:
    flat = jnp.asarray(x).reshape(x.shape[0], len(fitted.preprocessing.center))
    features = to_features(fitted.preprocessing, flat)
    return features.reshape(x.shape[0], *fitted.architecture.feature_shape)


def as_raw_rows(fitted: FittedAutoEncoder | _Parts, features: Array) -> Array:
    flat = from_features(fitted.preprocessing, features.reshape(features.shape[0], -1))
    return flat.reshape(features.shape[0], *fitted.row_shape)


def _encode(parts: _Parts, x: Array) -> Array:
    return parts.networks.apply(as_features(parts, x), method="encode").mean * parts.unit


def _decode(parts: _Parts, z: Array) -> Array:
    return as_raw_rows(parts, parts.networks.apply(z / parts.unit, method="decode"))


def _log_density(parts: _Parts, z: Array) -> Array:
    density = inference.log_density_at(parts.networks, z / parts.unit)
    return density - z.shape[1] * jnp.log(parts.unit)


def _on_one_or_many(function: Callable[..., Array], parts: _Parts, values: Array) -> Array:
    """Let a function of flat rows take shaped rows, and a single row, as `vmap` passes it."""
    shape = parts.row_shape if function is _encode else (parts.architecture.n_components,)
    values, size = jnp.asarray(values), math.prod(shape)
    with inference.full_precision():
        if values.ndim > 1 and math.prod(values.shape[1:]) == size:
            return function(parts, values.reshape(values.shape[0], size))
        if values.shape in (shape, (size,)):
            return function(parts, values.reshape(1, size))[0]
    raise InputError(f"The function takes rows of {size} numbers, not the shape {values.shape}.")


# Made once, since JAX tells the functions of two pytrees apart by their identity.
_ON_ONE_OR_MANY = [functools.partial(_on_one_or_many, f) for f in (_encode, _decode, _log_density)]

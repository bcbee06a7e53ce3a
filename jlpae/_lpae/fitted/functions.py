"""A fitted model as pure JAX functions, which are pytrees of its arrays."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jlpae._data.preprocessing import Preprocessing, from_features, log_counts, to_features
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import FittedAutoEncoder, Networks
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
    def point_shape(self) -> tuple[int]:
        return (self.networks.architecture.n_components,)


def pure_functions(fitted: FittedAutoEncoder) -> Functions:
    numbers = fitted.preprocessing._asdict()
    switches = tuple((name, numbers.pop(name)) for name in _SWITCHES)
    del numbers["reach"], numbers["categories"], numbers["batches"]
    parts = _Parts(fitted.networks, fitted.unit, numbers, switches, fitted.row_shape)
    return Functions(*(Partial(function, parts) for function in (_encode, _decode, _log_density)))


def _encode(parts: _Parts, x: Array) -> Array:
    def of_rows(x: Array) -> Array:
        # `to_features` would ask of the columns' shifts and scales whether they do anything.
        full = parts.preprocessing
        x = ((log_counts(x) if full.counts else x) - full.shift) / full.column_scale
        rest = full._replace(shift=np.zeros(1), column_scale=np.ones(1), counts=False)
        return inference.posterior_of(parts.networks, to_features(rest, x))[:, 0] * parts.unit

    return _on_one_or_many(of_rows, x, parts.row_shape, "x")


def _decode(parts: _Parts, z: Array) -> Array:
    def of_rows(z: Array) -> Array:
        features = inference.features_at(parts.networks, z / parts.unit)
        return from_features(parts.preprocessing, features).reshape(z.shape[0], *parts.row_shape)

    return _on_one_or_many(of_rows, z, parts.point_shape, "z")


def _log_density(parts: _Parts, z: Array) -> Array:
    def of_rows(z: Array) -> Array:
        density = inference.log_density_at(parts.networks, z / parts.unit)
        return density - z.shape[1] * jnp.log(parts.unit)

    return _on_one_or_many(of_rows, z, parts.point_shape, "z")


def _on_one_or_many(
    function: Callable[[Array], Array], values: Array, row_shape: tuple[int, ...], name: str
) -> Array:
    """Let a function of flat rows take shaped rows, and a single row, as `vmap` passes it."""
    values, size = jnp.asarray(values), math.prod(row_shape)
    with inference.full_precision():
        if values.ndim > 1 and math.prod(values.shape[1:]) == size:
            return function(values.reshape(values.shape[0], size))
        if values.shape in (row_shape, (size,)):
            return function(values.reshape(1, size))[0]
    raise InputError(f"{name} must be rows of {size} numbers, not of shape {values.shape}.")

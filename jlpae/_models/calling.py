"""Calling a user's network with what it asks for: side data, and whether this is training."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
from flax.linen.module import InterceptorContext
from jax import Array

from jlpae._math.trees import Aux, PyTree
from jlpae._support.errors import InputError

Network = Callable[..., Array]


def call_network(role: str, network: Network, rows: Array, aux: Aux, train: bool) -> Array:
    """Apply the "encoder" or the "decoder", with its dropout on only if `train`."""
    wanted = _parameters(network).get("aux")
    if aux is None and wanted is not None and wanted.default is wanted.empty:
        raise InputError(
            f"The {role} takes aux, but got none. Pass aux=... along with the rows. "
            "A VampPrior has none for its pseudo-inputs, so condition only the decoder."
        )
    options = accepted_keywords(
        network, aux=aux, train=train, training=train, deterministic=not train
    )
    with nn.intercept_methods(_dropout_switch(train)):
        return network(rows, **options)


def accepted_keywords(network: Callable[..., PyTree], **offered: PyTree) -> dict[str, PyTree]:
    """Those that `network` names in its signature, and has not fixed as an attribute."""
    names = _parameters(network)
    return {
        name: value
        for name, value in offered.items()
        if name in names and value is not None and not _is_fixed(network, name)
    }


def _is_fixed(network: Callable[..., PyTree], name: str) -> bool:
    """Flax refuses a flag that is given both to a module and to its call."""
    return isinstance(network, nn.Module) and isinstance(vars(network).get(name), bool)


def _parameters(network: Callable[..., PyTree]) -> Mapping[str, inspect.Parameter]:
    function = network.__call__ if isinstance(network, nn.Module) else network
    return inspect.signature(function).parameters


def _dropout_switch(train: bool) -> Callable[..., PyTree]:
    """Reach the `nn.Dropout` layers that no flag is handed down to, as in an `nn.Sequential`."""

    def switch(
        method: Callable[..., PyTree],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        context: InterceptorContext,
    ) -> PyTree:
        layer = context.module
        if not isinstance(layer, nn.Dropout) or context.method_name != "__call__":
            return method(*args, **kwargs)
        given = inspect.signature(layer.__call__).bind(*args, **kwargs).arguments
        if layer.deterministic is None and given.get("deterministic") is None:
            given["deterministic"] = not train
        has_key = layer.has_rng(layer.rng_collection) or given.get("rng") is not None
        return method(**given) if train or has_key else given["inputs"]

    return switch

"""Calling a user's network, linen or NNX, with what it asks for, and in the right mode."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jax import Array

from jlpae._math.meshes import Share
from jlpae._math.trees import Aux, PyTree
from jlpae._support.errors import InputError

Network = Callable[..., Any]
# A `Share` is True, and also says which rows BatchNorm takes its statistics from.
Mode = bool | Share
# Flax's layers take these flags, which are False in training.
MODE_FLAGS = ("deterministic", "use_running_average")


def as_linen(role: str, network: Any) -> nn.Module:
    """The "encoder" or the "decoder", unless it could not be trained."""
    is_linen = isinstance(network, nn.Module)
    if is_linen and not _holds_nnx(network):
        return network
    if is_linen or not _is_of_nnx(network):
        raise InputError(
            f"The {role} could not be trained: it must be a Flax module, linen or NNX, and an NNX "
            f"module inside a linen one needs nnx.bridge.to_linen. It is {network!r:.60}."
        )
    return _from_nnx().bridged(role, network)


def call_network(role: str, network: Network, rows: Array, aux: Aux, train: Mode) -> Array:
    """Apply the "encoder" or the "decoder". Outside training, no row affects another."""

    def call(network: Network, rows: Array, **more: Any) -> Array:
        wanted = _parameters(network).get("aux")
        if aux is None and wanted is not None and wanted.default is wanted.empty:
            raise InputError(
                f"The {role} takes aux, but got none. Pass aux=... along with the rows. "
                "A VampPrior has none for its pseudo-inputs, so condition only the decoder."
            )
        flags = dict.fromkeys(("train", "training"), bool(train))
        flags |= dict.fromkeys(MODE_FLAGS, not train)
        more |= {"aux": aux, "valid": getattr(train, "valid", None)}
        return network(rows, **accepted_keywords(network, **flags, **more))

    def call_nnx(module: Any, rows: Array) -> Array:
        return call(module, rows, rngs=_from_nnx().rngs_of(network))

    with nn.intercept_methods(functools.partial(_switch_layer, train)):
        if _is_of_nnx(network):
            return network(rows, nnx_method=call_nnx)
        return call(network, rows)


def accepted_keywords(network: Network, **offered: PyTree) -> dict[str, PyTree]:
    """Those that `network` names in its signature. Flax refuses a flag that it has as a field."""
    fields = vars(network) if isinstance(network, nn.Module) else {}
    names = [name for name in _parameters(network) if not isinstance(fields.get(name), bool)]
    return {name: offered[name] for name in names if offered.get(name) is not None}


def over_whole_batch(
    train: Mode, norm_fn: Network, x: Array, *args: Any, mask: Array | None, **flags: Any
) -> Array:
    """BatchNorm of the real rows of all devices. Its own `axis_name` would count padding too."""
    if not isinstance(train, Share):
        return norm_fn(x, *args, mask=mask, **flags)
    if train.valid is not None:
        # A network may have folded another axis, such as time, into that of the rows.
        is_real = train.valid.repeat(len(x) // len(train.valid)).reshape(-1, *[1] * (x.ndim - 1))
        mask = is_real if mask is None else is_real & mask
    if mask is not None:
        mask = train.gather(jnp.broadcast_to(mask, x.shape))
    whole = norm_fn(train.gather(x), *args, mask=mask, **flags)
    return whole if train.axis_name is None else whole[train.indices(len(x))]


def _parameters(network: Network) -> Mapping[str, inspect.Parameter]:
    function = network.__call__ if isinstance(network, nn.Module) else network
    return inspect.signature(function).parameters


def _switch_layer(
    train: Mode, method: Network, args: Any, kwargs: dict[str, Any], context: InterceptorContext
) -> PyTree:
    """Reach the layers that no flag is handed down to, as in an `nn.Sequential`."""
    layer = context.module
    is_switched = isinstance(layer, nn.Dropout | nn.BatchNorm) or _is_of_nnx(layer)
    if not is_switched or context.method_name != "__call__":
        return method(*args, **kwargs)
    if _is_of_nnx(layer):
        inner = kwargs.get("nnx_method") or "__call__"
        switched = functools.partial(_from_nnx().call_in_mode, layer, train, inner)
        return method(*args, **{**kwargs, "nnx_method": switched})
    given = inspect.signature(layer.__call__).bind(*args, **kwargs).arguments
    if isinstance(layer, nn.Dropout):
        if layer.deterministic is None and given.get("deterministic") is None:
            given["deterministic"] = not train
        has_key = layer.has_rng(layer.rng_collection) or given.get("rng") is not None
        return method(**given) if train or has_key else given["inputs"]
    is_frozen = vars(layer)["use_running_average"] or given.pop("use_running_average", False)
    # This is the layer's bound copy. Flax would refuse a flag that contradicts its own.
    object.__setattr__(layer, "use_running_average", bool(is_frozen) or not train)
    return over_whole_batch(train, method, given["x"], mask=given.get("mask"))


def _holds_nnx(part: Any) -> bool:
    """Outside a bridge, where linen would take it for a constant."""
    if not isinstance(part, nn.Module):
        return _is_of_nnx(part)
    fields = [vars(part).get(f.name) for f in dataclasses.fields(part) if f.name != "parent"]
    inner = jax.tree.leaves(fields, is_leaf=_is_of_nnx)
    return not _is_of_nnx(part) and any(map(_holds_nnx, inner))


def _is_of_nnx(thing: Any) -> bool:
    """An NNX module or, among linen modules, the bridge around one."""
    return any(kind.__module__.startswith("flax.nnx.") for kind in type(thing).__mro__)


def _from_nnx() -> Any:
    """Only for those who use NNX: beside a new JAX it may fail to load where linen works."""
    from jlpae._models import from_nnx

    return from_nnx

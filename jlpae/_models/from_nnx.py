"""NNX modules as linen ones, through Flax's bridge."""

import functools
from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from jax import Array

from jlpae._math.trees import PyTree
from jlpae._models.calling import MODE_FLAGS, Mode, over_whole_batch
from jlpae._support.errors import InputError


class _Snapshot:
    """Makes copies of a module as it was. The bridge calls this where it would call a class."""

    def __init__(self, module: nnx.Module) -> None:
        self._graph, state = nnx.split(module)
        self._leaves, self._structure = jax.tree.flatten(state)

    def __call__(self) -> nnx.Module:
        return nnx.merge(self._graph, jax.tree.unflatten(self._structure, self._leaves))


def bridged(role: str, network: nnx.Module) -> nn.Module:
    """The module's weights become the initial ones."""
    for path, leaf in nnx.to_flat_state(nnx.state(network)):
        is_special = isinstance(leaf, nnx.Param) and type(leaf) is not nnx.Param
        if is_special or not isinstance(leaf, nnx.Variable):
            raise InputError(
                f"The {role}'s {'.'.join(map(str, path))} ({type(leaf).__name__}) would never be "
                "trained. Make it a plain nnx.Param or, to keep it fixed, an nnx.Variable."
            )
    return nnx.bridge.ToLinen(_Snapshot(network), skip_rng=True, metadata_fn=None)


def call_in_mode(
    bridge: nn.Module, train: Mode, method: Any, module: Any, *args: Any, **kwargs: Any
) -> PyTree:
    """`module` is the bridge's copy for this one call, so it may be changed."""
    # The bridge would fill in any variables that are missing with their initial values.
    needed = jax.tree.leaves(nnx.state(module, nnx.Not(nnx.RngState)))
    if len(jax.tree.leaves(bridge.variables)) < len(needed):
        raise InputError(
            "Some of an NNX network's variables are missing, such as BatchNorm's statistics. "
            "Pass them all: model.apply(state.variables, ...)."
        )
    key = rngs_of(bridge).dropout()
    for i, (_, layer) in enumerate(list(nnx.iter_graph(module))):
        # Each random stream gets a key of its own. `nnx.reseed` would give many the same one.
        if isinstance(layer, nnx.RngStream):
            keys = jax.random.split(jax.random.fold_in(key, i), layer.key.shape)
            nnx.RngStream.__init__(layer, keys, tag=layer.tag)
        elif isinstance(layer, nnx.Dropout) and layer.rngs is None:
            layer.rngs = nnx.RngStream(jax.random.fold_in(key, i), tag="dropout")
        for flag in MODE_FLAGS if isinstance(layer, nnx.Module) else ():
            if hasattr(layer, flag):
                setattr(layer, flag, bool(getattr(layer, flag)) or not train)
        if isinstance(layer, nnx.BatchNorm):
            object.__setattr__(layer, "__class__", _whole_batch_norm(type(layer)))
            vars(layer)["batch_mode"] = train
    method = getattr(type(module), method) if isinstance(method, str) else method
    return method(module, *args, **kwargs)


@functools.cache
def _whole_batch_norm(kind: Any) -> type:
    """NNX has no interceptors, so a subclass takes their place."""

    class WholeBatchNorm(kind):
        def __call__(self, x: Array, *args: Any, mask: Array | None = None, **flags: Any) -> Array:
            if not self.batch_mode:
                return super().__call__(x, use_running_average=True)
            return over_whole_batch(self.batch_mode, super().__call__, x, *args, mask=mask, **flags)

    return WholeBatchNorm


def rngs_of(bridge: Any) -> nnx.Rngs:
    return nnx.Rngs(bridge.make_rng("dropout") if bridge.has_rng("dropout") else 0)

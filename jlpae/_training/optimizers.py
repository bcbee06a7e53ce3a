"""One optimiser of the user's, for two things to learn: the model's parameters, and γ."""

from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jlpae._math.trees import Params, PyTree

_PRIOR_GRADIENT_LIMIT = 10.0

Optimizer: TypeAlias = optax.GradientTransformationExtraArgs


class Optimizers(NamedTuple):
    model: Optimizer  # for the parameters
    scale: Optimizer  # for a scalar


def split_optimizer(optimizer: optax.GradientTransformation, params: Params) -> Optimizers:
    """Keep γ out of the tree that `optimizer` sees, so that masks and labels need not know it."""
    given = optax.with_extra_args_support(optimizer)
    if _accepts(given, {"scale": jnp.zeros(())}):
        return Optimizers(given, _as_one_entry(given))
    return Optimizers(given, _as_fastest_parameter(given, params))


def share_hyperparams(source: optax.OptState, target: optax.OptState) -> optax.OptState:
    """Carry over what was set under `optax.inject_hyperparams`, such as the learning rate."""

    def is_injected(node: PyTree) -> bool:
        return hasattr(node, "hyperparams")

    sources = filter(is_injected, jax.tree.leaves(source, is_leaf=is_injected))

    def share(node: PyTree) -> PyTree:
        if not is_injected(node):
            return node
        twin = next(sources)
        inner_state = share_hyperparams(twin.inner_state, node.inner_state)
        return node._replace(hyperparams=twin.hyperparams, inner_state=inner_state)

    return jax.tree.map(share, target, is_leaf=is_injected)


def clip_prior(gradients: Params) -> Params:
    """A flow's density is steep, and one stray row can throw its parameters far (A.8)."""
    if "prior" not in gradients:
        return gradients
    clip = optax.clip_by_global_norm(_PRIOR_GRADIENT_LIMIT)
    return {**gradients, "prior": clip.update(gradients["prior"], optax.EmptyState())[0]}


def _accepts(optimizer: Optimizer, tree: PyTree) -> bool:
    try:
        jax.eval_shape(lambda: optimizer.init(tree))
    except Exception:  # a mask may be the user's function, and fail in any way on another tree
        return False
    return True


def _as_one_entry(optimizer: Optimizer) -> Optimizer:
    """A dict, as functions that make masks expect."""

    def update(
        gradient: Array, state: optax.OptState, value_now: Array, **extra: PyTree
    ) -> tuple[Array, optax.OptState]:
        updates, state = optimizer.update({"scale": gradient}, state, {"scale": value_now}, **extra)
        return updates["scale"], state

    return Optimizer(lambda scalar: optimizer.init({"scale": scalar}), update)


def _as_fastest_parameter(optimizer: Optimizer, params: Params) -> Optimizer:
    """For an optimiser that takes only the model's tree: put the scalar in each parameter's place.

    It then moves by the largest of the updates, since some places may be frozen. It is shown as
    0, which weight decay leaves alone.
    """

    def everywhere(scalar: Array) -> Params:
        return jax.tree.map(lambda _: scalar, params)

    def init(scalar: Array) -> optax.OptState:
        return optimizer.init(everywhere(jnp.zeros_like(scalar)))

    def update(
        gradient: Array, state: optax.OptState, value_now: Array, **extra: PyTree
    ) -> tuple[Array, optax.OptState]:
        zeros = everywhere(jnp.zeros_like(value_now))
        updates, state = optimizer.update(everywhere(gradient), state, zeros, **extra)
        moves = jnp.stack(jax.tree.leaves(updates))
        return moves[jnp.argmax(jnp.abs(moves))], state

    return Optimizer(init, update)

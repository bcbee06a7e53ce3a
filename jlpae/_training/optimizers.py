"""One optimiser of the user's, for two things to learn: the model's parameters, and γ.

γ has a state of its own, so that masks and labels need not know of it.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import GetAttrKey

from jlpae._math.trees import Params, PyTree
from jlpae._training.state import TrainState

_PRIOR_GRADIENT_LIMIT = 10.0


def as_tree(scalar: Array, optimizer: optax.GradientTransformation, params: Params) -> Params:
    """γ as one entry or, if the optimiser takes only the model's tree, in each place of that."""
    try:
        jax.eval_shape(lambda: optimizer.init({"scale": scalar}))
    except Exception:  # a mask may be the user's function, and fail in any way on another tree
        return jax.tree.map(lambda _: scalar, params)
    return {"scale": scalar}


def descend(
    state: TrainState,
    gradients: tuple[Params, Array],
    optimizer: optax.GradientTransformation,
    multipliers: optax.GradientTransformation,
    **measured: PyTree,
) -> TrainState:
    """Move the multipliers, the parameters and γ."""
    by_params, by_scale = gradients[0], as_tree(gradients[1], optimizer, state.params)
    if "prior" in by_params:  # a flow's density is steep, and one stray row can throw it far (A.8)
        clip = optax.clip_by_global_norm(_PRIOR_GRADIENT_LIMIT)
        by_params = {**by_params, "prior": clip.update(by_params["prior"], optax.EmptyState())[0]}
    updates, opt_state = optax.chain(multipliers, optimizer).update(
        by_params, state.opt_state, state.params, **measured
    )
    # What was set under `optax.inject_hyperparams`, such as the learning rate, holds for γ too.
    leaves = jax.tree.leaves_with_path(state.opt_state[1])
    injected = {path: leaf for path, leaf in leaves if GetAttrKey("hyperparams") in path}
    scale_state = jax.tree.map_with_path(injected.get, state.scale_opt_state)
    # In the places of the model's parameters, γ is shown as 0, which weight decay leaves alone.
    is_alone = by_scale.keys() == {"scale"}
    shown = {"scale": state.raw_scale} if is_alone else optax.tree.zeros_like(by_scale)
    moves, scale_state = optax.with_extra_args_support(optimizer).update(
        by_scale, scale_state, shown, **measured
    )
    moves = jnp.stack(jax.tree.leaves(moves))
    return state._replace(
        step=state.step + 1,
        params=optax.apply_updates(state.params, updates),
        raw_scale=state.raw_scale + moves[jnp.abs(moves).argmax()],  # some places may be frozen
        opt_state=opt_state,
        scale_opt_state=scale_state,
    )

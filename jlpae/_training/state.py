"""What the training step carries and reports, and how the user's optimiser moves it.

γ has an optimiser's state of its own, so that masks and labels need not know of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import GetAttrKey

from jlpae._math.trees import Params, PyTree, Variables

# Adam moves every parameter at one pace, and γ has to keep up with a whole network.
_SCALE_PACE = 5.0
_PRIOR_GRADIENT_LIMIT = 10.0


class TrainState(NamedTuple):
    """What `make_trainer`'s `step` carries from one step to the next: a pytree of arrays.

    Attributes
    ----------
    step : int32 scalar
        How many steps have been taken.
    params : dict
        The model's parameters, and any entries of your own.
    raw_scale : scalar
        What the optimiser moves to learn γ. Read γ as `scale`.
    opt_state : optax state
        A pair: the state of the multipliers, and that of your optimiser for `params`.
    variance : scalar
        The data's total variance, which is the unit of the squared reconstruction error. Under
        the Bernoulli likelihood, the nats that predicting the mean would lose.
    scale_opt_state : optax state
        That of your optimiser for γ.
    model_state : dict
        What the networks hold beside parameters, by Flax collection, such as "batch_stats".
    """

    step: Array
    params: Params
    raw_scale: Array
    opt_state: tuple[PyTree, optax.OptState]
    variance: Array
    scale_opt_state: optax.OptState
    model_state: Variables

    @property
    def variables(self) -> Variables:
        """`params` and `model_state` together, for ``model.apply(state.variables, ...)``."""
        return {"params": self.params, **self.model_state}

    @property
    def scale(self) -> Array:
        """γ: distances on the map times this are distances in the data."""
        return jnp.exp(_SCALE_PACE * self.raw_scale)

    def with_scale(self, scale: Array | float) -> "TrainState":
        """This state with another γ."""
        return self._replace(raw_scale=to_raw_scale(scale))


class TrainInfo(NamedTuple):
    """What one step measured on its batch, before it moved the parameters.

    Attributes
    ----------
    loss : scalar
        The Lagrangian: the objective, plus λ (value - bound) for each constraint. It may be
        negative, and it rises when a multiplier does.
    reconstruction : scalar
        A row's mean squared error as a share of the data's variance, so that predicting the mean
        scores 1, as it does under the Bernoulli likelihood. With a term of this name, its value.
    topology : scalar
        Equation 1 as a share of the mean squared edge length in the data. For SNE, nats a row.
        0 without a graph.
    kl : scalar
        Nats a row; 0 without a prior.
    multipliers : dict
        λ, by the name of its constraint.
    terms : dict
        The value of each of your own terms, by name, as you returned it.
    """

    loss: Array
    reconstruction: Array
    topology: Array
    kl: Array
    multipliers: dict[str, Array]
    terms: dict[str, Array]


def to_raw_scale(scale: Array | float) -> Array:
    logarithm = jnp.log(scale) if isinstance(scale, Array) else np.log(scale)
    return jnp.float32(logarithm / _SCALE_PACE)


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

"""The one training step, for problem 2 (no prior) and problem 3 (with one)."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jlpae._math.blocks import row_indices, weighted_mean
from jlpae._math.constraints import Constraint, find_multipliers, lagrange_multipliers, lagrangian
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph
from jlpae._math.losses import block_distances
from jlpae._models.autoencoder import AutoEncoder
from jlpae._training.batch import Batch, as_batch
from jlpae._training.topology import Regularizer, data_geometry, topology_loss

# Adam moves every parameter at one pace, and γ has to keep up with a whole network.
_SCALE_PACE = 5.0
_PRIOR_GRADIENT_LIMIT = 10.0


class TrainState(NamedTuple):
    step: Array
    params: Any  # of the model
    raw_scale: Array
    opt_state: optax.OptState
    variance: Array  # the unit of the reconstruction error

    @property
    def scale(self) -> Array:
        """γ: latent distances times this are distances in the data."""
        return jnp.exp(_SCALE_PACE * self.raw_scale)

    def with_scale(self, scale: float) -> "TrainState":
        return self._replace(raw_scale=jnp.float32(np.log(scale) / _SCALE_PACE))


class TrainInfo(NamedTuple):
    loss: Array
    reconstruction: Array
    topology: Array
    kl: Array
    multipliers: dict[str, Array]


class Trainer(NamedTuple):
    init: Callable[..., TrainState]
    step: Callable[..., tuple[TrainState, TrainInfo]]
    prepare: Callable[..., Batch]


def make_trainer(
    model: AutoEncoder,
    optimizer: optax.GradientTransformation,
    constraints: Mapping[str, Constraint | float],
    *,
    graph_fn: Regularizer | None = cknn_graph,
    metric: Metric = "euclidean",
    delay_objective: bool = False,
    _extra_loss_fn: Callable[..., Array] | None = None,  # for the recipes alone
) -> Trainer:
    """Pure functions that train `model` under constraints. You own the loop and `jax.jit`.

    Without a prior, the objective is the topology loss. With one, it is the KL.

    Parameters
    ----------
    model : AutoEncoder
    optimizer : optax transformation
        The multipliers are added to it for you.
    constraints : mapping from name to `Constraint`, or to just its bound
        "reconstruction", a share of the data's variance. With both a prior and a graph, also
        "topology", a share of the mean squared edge length (for SNE, nats).
    graph_fn : callable, "sne" or None
        As in `local_distance_loss`. None is no regulariser.
    metric : "euclidean", "cosine" or callable
    delay_objective : bool
        As in `lagrange_multipliers`.

    Returns
    -------
    init : callable
        ``init(key, x, variance=None)`` gives a state with `params`, `scale` (γ), `step` and
        `opt_state`. The variance defaults to that of `x`, so pass many rows.
    step : callable
        ``step(key, state, x, *, axis_name=None)`` gives the next state and an info with `loss`,
        `reconstruction`, `topology`, `kl` and `multipliers`.
    prepare : callable
        ``prepare(x)`` builds the data's graph once, for a batch that every step uses. Give its
        result to `step` in place of `x`.

    Examples
    --------
    >>> from jlpae import MLP
    >>> key = jax.random.key(0)
    >>> x = jax.random.normal(key, (32, 3))
    >>> model = AutoEncoder(MLP((16,), 2), MLP((16,), 3))
    >>> trainer = make_trainer(model, optax.adam(1e-3), {"reconstruction": 0.4})
    >>> state, info = jax.jit(trainer.step)(key, trainer.init(key, x), x)
    >>> int(state.step)
    1
    """
    names = constraint_names(model.prior is not None, graph_fn is not None)
    if set(constraints) != set(names):
        raise ValueError(f"This model needs the constraints {names}, not {tuple(constraints)}.")
    if isinstance(graph_fn, str) and graph_fn != "sne":
        raise ValueError(f"graph_fn must be a function, 'sne' or None, not {graph_fn!r}.")
    optimizer = optax.chain(
        lagrange_multipliers(constraints, delay_objective=delay_objective), optimizer
    )

    def init(key: Array, x: Batch | Array, variance: Array | float | None = None) -> TrainState:
        batch = as_batch(x)
        params, n_components = _init_params(model, key, batch.x)
        # Start γ where a latent space of unit spread is as wide as the data.
        points = (batch.x if batch.points is None else batch.points)[:: -(-len(batch.x) // 128)]
        spread = pairwise_distances(points, metric=metric).mean() / jnp.sqrt(2 * n_components)
        raw_scale = jnp.log(jnp.where(spread > 0, spread, 1)) / _SCALE_PACE
        total = jnp.float32(batch.x.var(axis=0).sum() if variance is None else variance)
        opt_state = optimizer.init((params, raw_scale))
        return TrainState(
            jnp.int32(0), params, raw_scale, opt_state, jnp.where(total > 0, total, 1)
        )

    def loss_fn(
        learned: tuple[Any, Array], key: Array, state: TrainState, batch: Batch, axis: str | None
    ) -> tuple[Array, dict[str, Array]]:
        state = state._replace(params=learned[0], raw_scale=learned[1])
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, row_indices(len(batch.x), axis))
        inputs = batch.x if batch.inputs is None else batch.inputs
        result: Any = model.apply({"params": state.params}, keys, inputs)
        errors = ((result.reconstruction - batch.x) ** 2).reshape(len(batch.x), -1).sum(axis=1)
        terms = {
            "reconstruction": weighted_mean(errors, batch.valid, axis) / state.variance,
            "topology": jnp.float32(0),
            "kl": weighted_mean(result.kl, batch.valid, axis),
        }
        extra: Array | float = 0.0
        if graph_fn is not None:
            geometry = data_geometry(batch, graph_fn, metric, axis)
            terms["topology"] = topology_loss(
                geometry, result.z, state.scale, graph_fn, batch.valid, axis
            )
            if _extra_loss_fn is not None:
                d_z = block_distances(result.z, batch.valid, axis)
                extra = _extra_loss_fn(geometry.distances, d_z, batch, state.step, axis)
        goal = "kl" if model.prior else "reconstruction" if graph_fn is None else "topology"
        constrained = {name: terms[name] for name in names}
        return lagrangian(terms[goal], constrained, state.opt_state) + extra, terms

    def step(
        key: Array, state: TrainState, x: Batch | Array, *, axis_name: str | None = None
    ) -> tuple[TrainState, TrainInfo]:
        learned = state.params, state.raw_scale
        (loss, terms), gradients = jax.value_and_grad(loss_fn, has_aux=True)(
            learned, key, state, as_batch(x), axis_name
        )
        if axis_name is not None:
            gradients = jax.lax.pmean(gradients, axis_name)
        updates, opt_state = optimizer.update(
            (_clip_prior(gradients[0]), gradients[1]),
            state.opt_state,
            learned,
            constraints={name: terms[name] for name in names},
        )
        params, raw_scale = optax.apply_updates(learned, updates)
        info = TrainInfo(loss, **terms, multipliers=find_multipliers(opt_state).multipliers)
        return TrainState(state.step + 1, params, raw_scale, opt_state, state.variance), info

    def prepare(x: Batch | Array) -> Batch:
        batch = as_batch(x)
        if graph_fn is None:
            return batch
        return batch._replace(geometry=data_geometry(batch, graph_fn, metric, None))

    return Trainer(init, step, prepare)


def constraint_names(has_prior: bool, has_graph: bool) -> tuple[str, ...]:
    return ("reconstruction", "topology") if has_prior and has_graph else ("reconstruction",)


def _init_params(model: AutoEncoder, key: Array, x: Array) -> tuple[Any, int]:
    key, prior_key = jax.random.split(key)
    result, variables = model.init_with_output(key, jax.random.split(key, len(x[:2])), x[:2])
    if others := set(variables) - {"params"}:
        raise ValueError(
            f"The networks may hold only parameters, not {sorted(others)}. "
            "In place of BatchNorm, use LayerNorm or GroupNorm."
        )
    if result.reconstruction.shape != x[:2].shape:
        raise ValueError(
            f"The decoder returns rows of shape {result.reconstruction.shape[1:]}, "
            f"but the data's have shape {x.shape[1:]}."
        )
    params = dict(variables.get("params", {}))
    if model.prior is not None and "prior" in params:
        params["prior"] = model.prior.start_at(prior_key, params["prior"], x)
    return params, result.z.shape[1]


def _clip_prior(gradients: Any) -> Any:
    """A flow's density is steep, and one stray row can throw its parameters far (A.8)."""
    if "prior" not in gradients:
        return gradients
    clip = optax.clip_by_global_norm(_PRIOR_GRADIENT_LIMIT)
    return {**gradients, "prior": clip.update(gradients["prior"], optax.EmptyState())[0]}

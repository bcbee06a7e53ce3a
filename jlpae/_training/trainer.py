"""The one training step, without a prior and with one."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jlpae._math.blocks import row_indices, weighted_mean
from jlpae._math.constraints import (
    Bound,
    Constraint,
    checked_rules,
    find_multipliers,
    lagrange_multipliers,
    lagrangian,
    with_rules,
)
from jlpae._math.distances import Metric
from jlpae._math.losses import GraphFn
from jlpae._math.meshes import on_any_mesh
from jlpae._math.trees import Aux, Params
from jlpae._models.autoencoder import AutoEncoder, Pass
from jlpae._models.calling import accepted_keywords
from jlpae._support.errors import InputError
from jlpae._training import initial
from jlpae._training.batch import Batch, as_batch
from jlpae._training.optimizers import clip_prior, share_hyperparams, split_optimizer
from jlpae._training.state import TrainInfo, TrainState, to_raw_scale
from jlpae._training.terms import TermFn, check_names, constraint_names, measure_terms
from jlpae._training.topology import choose_regularizer, data_geometry, topology_loss

# Each row's key is the step's key folded with its index, and no row has this one.
_DROPOUT_INDEX = 2**31 - 1


class Trainer(NamedTuple):
    init: Callable[..., TrainState]
    step: Callable[..., tuple[TrainState, TrainInfo]]
    prepare: Callable[..., Batch]


def make_trainer(
    model: AutoEncoder,
    optimizer: optax.GradientTransformation,
    constraints: Mapping[str, Constraint | Bound],
    *,
    terms: Mapping[str, TermFn] | None = None,
    graph_fn: GraphFn | Literal["cknn", "sne"] | None = "cknn",
    n_neighbors: int = 9,
    delta: float = 1.0,
    metric: Metric = "euclidean",
    delay_objective: bool | Array = False,
) -> Trainer:
    """Pure functions that train `model` under constraints. You own the loop and `jax.jit`.

    Without a prior, the objective is the topology loss. With one, it is the KL.

    The rows reach the networks as you give them, so centre them and scale them to a spread of
    about 1. The built-in losses are shares or nats, whatever the data's unit; see `TrainInfo`.
    Every number but `n_neighbors` may be traced, so a jitted function can build the trainer.

    Parameters
    ----------
    model : AutoEncoder
        Its networks may use dropout, and be conditioned on `aux`.
    optimizer : optax transformation
        For `state.params`: write masks and labels for that tree. It is given the loss as `value`,
        for `reduce_on_plateau`. It also trains γ, with a second state. The multipliers are added
        for you.
    constraints : mapping from name to `Constraint`, or to just its bound
        Required: "reconstruction", a share of the data's variance. With both a prior and a graph,
        also "topology", a share of the mean squared edge length (for SNE, nats). Any other name
        is that of a term, and its bound has that term's unit. A bound may be an optax schedule.
        A bare bound gets the rate 0.01, which suits values of about 1.
    terms : mapping from name to ``fn(params, output, x, aux)``, optional
        Each returns a scalar. One that is named in `constraints` is held to its bound, and any
        other is added to the objective. One named "reconstruction" replaces the squared error,
        is not divided by the variance, and needs no constraint.

        A term sees the whole batch, also on several devices. `output` has `z` (with a prior, a
        draw from the posterior), `reconstruction` (what the decoder returns), `kl` (for each
        row), `distances` (between the rows of `x`; None without a graph), `scale` and `step`.
    graph_fn : "cknn", "sne", callable or None
        A callable is as in `local_distance_loss`, and None is no regulariser. For δ ≤ 1, "cknn"
        works on lists of neighbours. That is faster than `cknn_graph`, and equal to it unless
        rows tie for k-th place.
    n_neighbors, delta : int (static) and float
        k and δ, for "cknn". For "sne", δ is the kernel's length in typical neighbours' distances.
    metric : a name or callable, as in `pairwise_distances`
    delay_objective : bool
        Leave the built-in objective out until every constraint has been met once, as in
        `lagrange_multipliers`. Your own terms count from the first step.

    Returns
    -------
    init : callable
        ``init(key, x, variance=None, *, params=None, aux=None)`` gives a `TrainState`. The
        variance defaults to that of `x`, summed over columns, so pass many rows. The entries of
        `params` replace the random ones, and γ starts where it fits a given encoder. Entries that
        the model does not know, such as a classifier's weights, are kept and trained.
    step : callable
        ``step(key, state, x, aux=None, *, axis_name=None)`` gives the next `TrainState` and a
        `TrainInfo`. `aux` is any pytree of arrays that have an entry for each row.
    prepare : callable
        ``prepare(x)`` builds the data's graph once, for a batch that every step uses. Give its
        result to `step` in place of `x`.

    Examples
    --------
    Keep the first coordinate of the map close to a label:

    >>> from jlpae import MLP
    >>> key = jax.random.key(0)
    >>> x = jax.random.normal(key, (32, 3))
    >>> def label_error(params, output, x, aux):
    ...     return jnp.mean((output.z[:, 0] - aux) ** 2)
    >>> trainer = make_trainer(
    ...     AutoEncoder(MLP((16,), 2), MLP((16,), 3)),
    ...     optax.adam(1e-3),
    ...     {"reconstruction": 0.4, "label": 0.05},
    ...     terms={"label": label_error},
    ... )
    >>> state, info = jax.jit(trainer.step)(key, trainer.init(key, x), x, aux=x[:, 0] > 0)
    >>> int(state.step), sorted(info.multipliers), list(info.terms)
    (1, ['label', 'reconstruction'], ['label'])
    """
    terms = dict(terms or {})
    regularizer = choose_regularizer(graph_fn, n_neighbors, delta)
    has_prior, has_graph = model.prior is not None, regularizer is not None
    check_names(terms, constraints, constraint_names(has_prior, has_graph))
    goal = "kl" if has_prior else "topology" if has_graph else "reconstruction"
    rules = checked_rules(constraints)
    added = [name for name in terms if name not in rules]
    multipliers = lagrange_multipliers(rules, delay_objective=delay_objective)

    @on_any_mesh
    def init(
        key: Array,
        x: Batch | Array,
        variance: Array | float | None = None,
        *,
        params: Params = None,
        aux: Aux = None,
    ) -> TrainState:
        batch = as_batch(x, aux)
        start, result = initial.new_params(key, model, batch)
        if "reconstruction" not in terms:
            _check_decoded_shape(result.reconstruction, batch.x)
        scale = initial.scale_for_unit_spread(batch, result.z.shape[1], metric)
        if params is not None:
            start = initial.merge_params(start, params)
            if "encoder" in params:
                scale = initial.scale_for_encoder(model, start, batch, metric, scale)
        raw_scale, optimizers = to_raw_scale(scale), split_optimizer(optimizer, start)
        total = jnp.float32(batch.x.var(axis=0).sum() if variance is None else variance)
        return TrainState(
            step=jnp.int32(0),
            params=start,
            raw_scale=raw_scale,
            opt_state=(multipliers.init(start), optimizers.model.init(start)),
            variance=jnp.where(total > 0, total, 1),
            scale_opt_state=optimizers.scale.init(raw_scale),
        )

    def measure(key: Array, state: TrainState, batch: Batch, axis: str | None) -> dict[str, Array]:
        """Every term by name, built in or not."""
        result = _training_pass(key, model, state.params, batch, axis)
        values = {"topology": jnp.float32(0), "kl": weighted_mean(result.kl, batch.valid, axis)}
        if "reconstruction" not in terms:
            values["reconstruction"] = _squared_error(result, batch, axis) / state.variance
        geometry = None
        if regularizer is not None:
            geometry = data_geometry(batch, regularizer, metric, axis)
            values["topology"] = topology_loss(
                geometry, result.z, state.scale, regularizer, batch.valid, axis
            )
        return values | measure_terms(terms, state, result, batch, geometry, axis)

    @on_any_mesh
    def step(
        key: Array,
        state: TrainState,
        x: Batch | Array,
        aux: Aux = None,
        *,
        axis_name: str | None = None,
    ) -> tuple[TrainState, TrainInfo]:
        batch = as_batch(x, aux)
        multiplier_state = with_rules(find_multipliers(state.opt_state), rules)

        def loss_fn(params: Params, raw_scale: Array) -> tuple[Array, dict[str, Array]]:
            now = state._replace(params=params, raw_scale=raw_scale)
            values = measure(key, now, batch, axis_name)
            objective = 0.0 if goal in added else values[goal]
            loss = lagrangian(objective, {name: values[name] for name in rules}, multiplier_state)
            return sum((values[name] for name in added), loss), values

        (loss, values), gradients = jax.value_and_grad(loss_fn, (0, 1), has_aux=True)(
            state.params, state.raw_scale
        )
        if axis_name is not None:
            gradients = jax.lax.pmean(gradients, axis_name)
        constrained = {name: values[name] for name in rules}
        state = _descend(state, gradients, optimizer, multipliers, loss, constrained)
        return state, TrainInfo(
            loss=loss,
            reconstruction=values["reconstruction"],
            topology=values["topology"],
            kl=values["kl"],
            multipliers=find_multipliers(state.opt_state).multipliers,
            terms={name: values[name] for name in terms},
        )

    @on_any_mesh
    def prepare(x: Batch | Array) -> Batch:
        batch = as_batch(x)
        if regularizer is None:
            return batch
        return batch._replace(geometry=data_geometry(batch, regularizer, metric, None))

    return Trainer(init, step, prepare)


def _training_pass(
    key: Array, model: AutoEncoder, params: Params, batch: Batch, axis_name: str | None
) -> Pass:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, row_indices(len(batch.x), axis_name))
    device = 0 if axis_name is None else jax.lax.axis_index(axis_name)
    dropout_key = jax.random.fold_in(jax.random.fold_in(key, _DROPOUT_INDEX), device)
    inputs = batch.x if batch.inputs is None else batch.inputs
    options = accepted_keywords(model, aux=batch.aux, train=True)
    return model.bind({"params": params}, rngs={"dropout": dropout_key})(keys, inputs, **options)


def _squared_error(result: Pass, batch: Batch, axis_name: str | None) -> Array:
    chex.assert_equal_shape([result.reconstruction, batch.x])
    errors = ((result.reconstruction - batch.x) ** 2).reshape(len(batch.x), -1).sum(axis=1)
    return weighted_mean(errors, batch.valid, axis_name)


def _descend(
    state: TrainState,
    gradients: tuple[Params, Array],
    optimizer: optax.GradientTransformation,
    multipliers: optax.GradientTransformationExtraArgs,
    loss: Array,
    constrained: dict[str, Array],
) -> TrainState:
    """Move the multipliers, the parameters and γ."""
    optimizers = split_optimizer(optimizer, state.params)
    measured = {"value": loss, "constraints": constrained}
    updates, opt_state = optax.chain(multipliers, optimizers.model).update(
        clip_prior(gradients[0]), state.opt_state, state.params, **measured
    )
    scale_opt_state = share_hyperparams(state.opt_state, state.scale_opt_state)
    scale_update, scale_opt_state = optimizers.scale.update(
        gradients[1], scale_opt_state, state.raw_scale, **measured
    )
    return state._replace(
        step=state.step + 1,
        params=optax.apply_updates(state.params, updates),
        raw_scale=optax.apply_updates(state.raw_scale, scale_update),
        opt_state=opt_state,
        scale_opt_state=scale_opt_state,
    )


def _check_decoded_shape(decoded: Array, x: Array) -> None:
    if decoded.shape != x[:2].shape:
        raise InputError(
            f"The decoder returns rows of shape {decoded.shape[1:]}, "
            f"but the data's have shape {x.shape[1:]}."
        )

"""The one training step, without a prior and with one."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jlpae._math.constraints import Bound, Constraint, lagrange_multipliers, lagrangian, with_rules
from jlpae._math.distances import Metric
from jlpae._math.losses import GraphFn
from jlpae._math.meshes import Share, on_any_mesh
from jlpae._math.trees import Aux, Params, Variables, as_variables, state_of
from jlpae._models.autoencoder import AutoEncoder, Pass
from jlpae._models.calling import accepted_keywords
from jlpae._models.likelihoods import check_range, error_of_the_mean, row_errors
from jlpae._models.priors.base import Gaussian
from jlpae._support.errors import InputError
from jlpae._training import initial
from jlpae._training.batch import Batch, as_batch
from jlpae._training.state import TrainInfo, TrainState, as_tree, descend, to_raw_scale
from jlpae._training.terms import TermFn, as_topology, check_names, constraint_names, measure_terms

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
    optimizer : optax transformation
        For `state.params`: write masks and labels for that tree. It is given the loss as `value`,
        for `reduce_on_plateau`. It also trains γ, with a second state. The multipliers are added
        for you.
    constraints : mapping from name to `Constraint`, or to just its bound
        Required: "reconstruction", a share of what predicting the mean would lose. With both a
        prior and a graph, also "topology", a share of the mean squared edge length (for SNE,
        nats). Any other name is that of a term, and its bound has that term's unit and shape.
    terms : mapping from name to ``fn(params, output, x, aux)``, optional
        One that is named in `constraints` is held to its bound, and may return a vector. Any other
        returns a scalar, which is added to the objective. One named "reconstruction" replaces the
        built-in error, is not divided by the variance, and needs no constraint.

        A term sees the whole batch, also on several devices. For padded batches it must take the
        keyword `valid`. `output` has `z` (with a prior, a draw), `posterior` (a `Gaussian`),
        `reconstruction` (what the decoder returns), `kl` (for each row), `distances` (between the
        rows of `x`; None without a graph), `scale` and `step`.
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
        ``init(key, x, variance=None, *, params=None, aux=None, valid=None)`` gives a `TrainState`.
        The variance defaults to that of `x`, summed over columns, so pass many rows. The entries of
        `params`, or of Flax variables, replace the random ones, and γ starts where it fits a given
        encoder. Entries that the model does not know, such as a classifier's, are trained too.
    step : callable
        ``step(key, state, x, aux=None, *, valid=None, axis_name=None)`` gives the next `TrainState`
        and a `TrainInfo`. `aux` is any pytree of arrays that have an entry for each row. Rows
        where `valid` is False are padding: they may hold anything, and count for nothing. A batch
        needs at least one real row.
    prepare : callable
        ``prepare(x, *, valid=None)`` builds the data's graph once, for a batch that every step
        uses. Give its result to `step` in place of `x`.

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
    terms, topology = dict(terms or {}), as_topology(graph_fn, n_neighbors, delta, metric)
    has_prior, has_graph = model.prior is not None, topology is not None
    check_names(terms, constraints, constraint_names(has_prior, has_graph))
    goal = "kl" if has_prior else "topology" if has_graph else "reconstruction"
    added = [name for name in terms if name not in constraints]
    multipliers = lagrange_multipliers(constraints, delay_objective=delay_objective)

    @on_any_mesh
    def init(
        key: Array,
        x: Batch | Array,
        variance: Array | float | None = None,
        *,
        params: Params = None,
        aux: Aux = None,
        valid: Array | None = None,
    ) -> TrainState:
        batch = as_batch(x, aux, valid)
        batch = initial.real_rows(batch, len(batch.x))
        variables, result = initial.new_variables(key, model, batch)
        if "reconstruction" not in terms:
            check_range(model.likelihood, batch.x)
            row_errors(model.likelihood, result.reconstruction, batch.x[:2])  # checks the shapes
        scale = initial.scale_for_unit_spread(batch, result.z.shape[1], metric)
        if params is not None:
            variables = initial.merge_variables(variables, params)
            if "encoder" in as_variables(params)["params"]:
                scale = initial.scale_for_encoder(model, variables, batch, metric, scale)
        if variance is None:
            variance = error_of_the_mean(model.likelihood, batch.x, batch.valid)
        start, raw_scale, total = variables["params"], to_raw_scale(scale), jnp.float32(variance)
        return TrainState(
            step=jnp.int32(0),
            params=start,
            raw_scale=raw_scale,
            opt_state=(multipliers.init(start), optimizer.init(start)),
            variance=jnp.where(total > 0, total, 1),
            scale_opt_state=optimizer.init(as_tree(raw_scale, optimizer, start)),
            model_state=state_of(variables),
        )

    def measure(
        key: Array, state: TrainState, batch: Batch, share: Share
    ) -> tuple[dict[str, Array], Variables]:
        """Every term by name, built in or not, and the networks' next state."""
        result, posterior, model_state = _training_pass(key, model, state, batch, share)
        values = {"topology": jnp.float32(0), "kl": share.mean(result.kl, batch.valid)}
        if "reconstruction" not in terms:
            errors = row_errors(model.likelihood, result.reconstruction, batch.x)
            values["reconstruction"] = share.mean(errors, batch.valid) / state.variance
        if topology:
            batch = batch._replace(geometry=(geometry := topology.geometry(batch, share)))
            values["topology"] = topology.loss(geometry, result.z, state.scale, share)
        values |= measure_terms(terms, constraints, state, result, posterior, batch, share)
        return values, model_state

    @on_any_mesh
    def step(
        key: Array,
        state: TrainState,
        x: Batch | Array,
        aux: Aux = None,
        *,
        valid: Array | None = None,
        axis_name: str | None = None,
    ) -> tuple[TrainState, TrainInfo]:
        batch = as_batch(x, aux, valid)
        share = Share(batch.valid, axis_name)
        if batch.is_masked:  # a NaN in the padding would reach the gradient, mask or not
            batch = batch.map_rows(share.without_filler)
        multiplier_state = with_rules(state.opt_state[0], constraints)

        def loss_fn(params: Params, raw_scale: Array) -> tuple[Array, Any]:
            now = state._replace(params=params, raw_scale=raw_scale)
            values, model_state = measure(key, now, batch, share)
            objective = 0.0 if goal in added else values[goal]
            bounded = {name: values[name] for name in constraints}
            loss = lagrangian(objective, bounded, multiplier_state)
            return sum((values[name] for name in added), loss), (values, bounded, model_state)

        gradient_fn = jax.value_and_grad(loss_fn, (0, 1), has_aux=True)
        (loss, (values, bounded, changed)), gradients = gradient_fn(state.params, state.raw_scale)
        if axis_name is not None:
            gradients = jax.lax.pmean(gradients, axis_name)
        state = descend(state, gradients, optimizer, multipliers, value=loss, constraints=bounded)
        return state._replace(model_state=changed), TrainInfo(
            loss=loss,
            reconstruction=values["reconstruction"],
            topology=values["topology"],
            kl=values["kl"],
            multipliers=state.opt_state[0].multipliers,
            terms={name: values[name] for name in terms},
        )

    @on_any_mesh
    def prepare(x: Batch | Array, *, valid: Array | None = None) -> Batch:
        batch = as_batch(x, valid=valid)
        return batch._replace(geometry=topology and topology.geometry(batch, Share(batch.valid)))

    return Trainer(init, step, prepare)


def _training_pass(
    key: Array, model: AutoEncoder, state: TrainState, batch: Batch, share: Share
) -> tuple[Pass, Gaussian | None, Variables]:
    indices, axis_name = share.indices(len(batch.x)), share.axis_name
    if batch.valid is not None:  # a row's noise is the same wherever the padding lies
        indices = jnp.cumsum(share.gather(batch.valid))[indices] - batch.valid
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    device = 0 if axis_name is None else jax.lax.axis_index(axis_name)
    rngs = {"dropout": jax.random.fold_in(jax.random.fold_in(key, _DROPOUT_INDEX), device)}
    inputs = batch.x if batch.inputs is None else batch.inputs
    options = accepted_keywords(model, aux=batch.aux, train=share)
    mutable = ["intermediates", *state.model_state]
    both: Any = model.apply(state.variables, keys, inputs, **options, rngs=rngs, mutable=mutable)
    result, changed = both
    [posterior] = changed.pop("intermediates", {}).get("posterior", [None])
    if len(jax.tree.leaves(changed)) != len(jax.tree.leaves(state.model_state)):
        raise InputError(
            f"The networks add to {sorted(changed)} at each call, but a state must keep its shape. "
            'Sow into "intermediates", or give sow a reduce_fn.'
        )

    def agreed(leaf: Array) -> Array:  # a count stays a whole number
        reduce = jax.lax.pmean if jnp.issubdtype(leaf.dtype, jnp.inexact) else jax.lax.pmax
        return leaf if axis_name is None else reduce(leaf, axis_name)

    return result, posterior, jax.tree.map(agreed, changed)

"""From a fitted estimator to a Flax module or a trainer that take raw rows, and back."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.core import unfreeze
from jax import Array
from scipy.special import expit

from jlpae._data import rows
from jlpae._data.preprocessing import measured, unchanged
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.calibration import calibrate, errors_of
from jlpae._lpae.fitted.functions import as_features, as_raw_rows
from jlpae._lpae.fitted.inference import FitSummary, FittedAutoEncoder, full_precision
from jlpae._lpae.parameters import Parameters, as_parameters
from jlpae._lpae.prepare.pool import Reader, make_pool
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.settings import given_or
from jlpae._lpae.train.job import no_history
from jlpae._lpae.train.problem import layout_term, make_constraint
from jlpae._math.constraints import Bound, Constraint
from jlpae._math.trees import Aux, Params, Variables, as_variables, state_of
from jlpae._models.architectures import Architecture
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.calling import Mode
from jlpae._models.priors.base import Gaussian
from jlpae._support.errors import InputError, warn
from jlpae._training.batch import Batch, as_batch
from jlpae._training.state import TrainState
from jlpae._training.terms import Output, TermFn
from jlpae._training.trainer import Trainer, make_trainer
from jlpae.metrics._judging import judged_sample

# A new Adam's first steps are all of full length, which would shake a model that has settled.
_GENTLE_RATE = optax.linear_schedule(0.0, 2e-4, 50)


@dataclasses.dataclass(frozen=True, eq=False)  # hashed by identity, as it holds arrays
class Origin:
    """The fit that a module came from."""

    fitted: FittedAutoEncoder
    parameters: Mapping[str, Any]
    emphasis: float


class RawAutoEncoder(AutoEncoder):
    """A fitted model's networks, between the user's rows and the map's units."""

    origin: Origin = dataclasses.field(kw_only=True, repr=False)

    def encode(self, x: Array, *, aux: Aux = None, train: Mode = False) -> Gaussian:
        mean, std = self._encode_features(as_features(self.origin.fitted, x), aux, train)
        return Gaussian(mean * self._unit(), std * self._unit())

    def decode(
        self, z: Array, *, aux: Aux = None, train: Mode = False, logits: bool = False
    ) -> Array:
        with full_precision():
            features = super().decode(z / self._unit(), aux=aux, train=train, logits=logits)
            return as_raw_rows(self.origin.fitted, features)

    def log_density(self, z: Array) -> Array:
        density = self._required_prior()(z / self._unit(), self._encode_features)
        return density - z.shape[-1] * math.log(self._unit())

    def sample(self, key: Array, n: int) -> Array:
        return self._required_prior().sample(key, n, self._encode_features) * self._unit()

    def _kl(self, keys: Array, z: Array, posterior: Gaussian) -> Array:
        """A KL does not depend on the unit, so it is that of the networks themselves."""
        unit = self._unit()
        posterior = Gaussian(posterior.mean / unit, posterior.std / unit)
        return self._required_prior().kl(keys, z / unit, posterior, self._encode_features)

    def _encode_features(self, features: Array, aux: Aux = None, train: Mode = False) -> Gaussian:
        with full_precision():
            return super().encode(features, aux=aux, train=train)

    def _unit(self) -> float:
        return self.origin.fitted.unit


def to_flax(origin: Origin) -> tuple[AutoEncoder, Params | Variables]:
    fitted, model = origin.fitted, origin.fitted.model
    parts = model.encoder, model.decoder, model.prior, model.initial_std, model.likelihood
    weights = fitted.variables if fitted.model_state else fitted.params
    return RawAutoEncoder(*parts, origin=origin), jax.tree.map(jnp.array, weights)


def from_flax(
    module: AutoEncoder, params: Params | Variables, task: Task, defaults: Mapping[str, Any]
) -> tuple[dict[str, Any], FittedAutoEncoder, FitSummary]:
    """The estimator's parameters that are not defaults, the calibrated model, and a summary."""
    source, row_shape, emphasis = task.source, task.row_shape, 0.0
    if isinstance(module, RawAutoEncoder):
        origin = module.origin
        fitted, parameters, emphasis = origin.fitted, dict(origin.parameters), origin.emphasis
        if rows.n_columns(source) != math.prod(fitted.row_shape):
            raise InputError(f"The module takes rows of shape {fitted.row_shape}, not {row_shape}.")
        fitted = _with_variables(fitted, as_variables(params))
    else:
        fitted = _with_variables(_around(module, row_shape), as_variables(params))
        statistics = rows.column_statistics(source, moments=True)
        if statistics.low.min() >= 0 and statistics.high.max() <= 1:
            fitted = _recognise_logits(fitted, rows.dense(judged_sample(source)))
        fitted = fitted._replace(mean=statistics.mean)
        names = "encoder", "decoder", "prior", "likelihood"
        parameters = {name: getattr(fitted.model, name) for name in names}
        parameters["n_components"] = fitted.architecture.n_components
    task = task._replace(parameters=as_parameters({**defaults, **parameters}))
    shape, metric = fitted.architecture.feature_shape, task.parameters.own_metric
    reader = Reader(source, fitted.preprocessing, shape, metric)
    fitted = calibrate(task, make_pool(task, reader), fitted)[0]
    sample = judged_sample(source)
    errors = errors_of(fitted, sample, inference.encode(fitted, sample)[0])
    # No step was taken here, so there is no history, and no constraint to report.
    history, noise = no_history(), fitted.cell_variance(float(errors.mean()))
    return parameters, fitted, FitSummary({}, history, "finished", emphasis, noise, 1)


def _around(module: AutoEncoder, row_shape: tuple[int, ...]) -> FittedAutoEncoder:
    """A user's module, with a preprocessing that does nothing."""
    if type(module) is not AutoEncoder:
        raise InputError(
            f"module must be a plain jlpae.AutoEncoder, with your own code in its encoder, decoder "
            f"and prior. A {type(module).__name__} could not be loaded again."
        )
    row = jax.ShapeDtypeStruct((1, *row_shape), np.float32)
    init = functools.partial(module.init_with_output, jax.random.key(0))
    architecture = Architecture(
        networks="dense",
        n_components=jax.eval_shape(init, row)[0].z.shape[1],
        feature_shape=row_shape,
        prior=None if module.prior is None else "own",
        initial_std=module.initial_std,
        likelihood=module.likelihood,
    )
    preprocessing = unchanged(math.prod(row_shape))
    return FittedAutoEncoder(architecture, module, None, preprocessing, row_shape)


def _with_variables(fitted: FittedAutoEncoder, given: Variables) -> FittedAutoEncoder:
    """With those that its model uses."""
    wanted, given = inference.variable_shapes(fitted.model, fitted.architecture), unfreeze(given)
    used = {
        collection: {name: unfreeze(given.get(collection, {})).get(name) for name in entries}
        for collection, entries in wanted.items()
    }
    found, needed = (jax.tree.map(np.shape, tree) for tree in (used, wanted))
    if found != needed:
        raise InputError(
            f"params does not fit the module on these rows: it needs the shapes {needed}. "
            "Pass state.variables, or Flax's variables."
        )
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(used)):
        raise InputError("params holds NaN or infinity.")
    used = jax.tree.map(_storable, used)
    return fitted._replace(params=used["params"], model_state=state_of(used), unit=1.0)


def _storable(leaf: Any) -> Array:
    """A model file holds no bfloat16, and a count stays a whole number."""
    return jnp.array(
        leaf, np.float32 if jnp.issubdtype(jnp.result_type(leaf), np.floating) else None
    )


def _recognise_logits(fitted: FittedAutoEncoder, x: np.ndarray) -> FittedAutoEncoder:
    """A decoder may have learnt logits from a term of the user's. Its rows would be nonsense."""
    decoded = inference.decode_features(fitted, inference.encode(fitted, x)[0])
    as_rows, as_logits = (((y - x) ** 2).mean() for y in (decoded, expit(decoded)))
    if not as_logits < x.var(axis=0).mean() < as_rows:
        return fitted
    warn("The decoder gives logits of these rows, so the model takes likelihood='bernoulli'.")
    architecture = dataclasses.replace(fitted.architecture, likelihood="bernoulli")
    model = fitted.model.clone(likelihood="bernoulli")
    return fitted._replace(model=model, architecture=architecture)


def to_trainer(
    fitted: FittedAutoEncoder,
    parameters: Parameters,
    summary: FitSummary,
    optimizer: optax.GradientTransformation | None,
    constraints: Mapping[str, Constraint | Bound],
    terms: Mapping[str, TermFn],
    hold: bool | None,
) -> tuple[Trainer, TrainState]:
    if not len(summary.history["step"]):
        raise InputError("This model has no fit to go on from. Use to_flax and make_trainer.")
    preprocessing, settings = fitted.preprocessing, parameters.settings
    # Earlier releases stored neither.
    scale = given_or(fitted.scale, fitted.unit / preprocessing.scale)
    is_shaped = given_or(fitted.is_shaped, summary.neighbor_emphasis > 0)
    terms = {name: _in_users_units(fitted, term_fn) for name, term_fn in terms.items()}
    if given_or(hold, is_shaped):
        terms = {"layout": functools.partial(_hold, fitted), **terms}
    was_met = all(result.met for result in summary.constraints.values())
    delays = given_or(settings.delay_objective, parameters.recipe == "paper")
    rules: dict[str, Any] = _last_rules(parameters, summary)
    for name, rule in constraints.items():
        is_new_bound = name in rules and not isinstance(rule, Constraint)
        rules[name] = rules[name]._replace(bound=rule) if is_new_bound else rule
    inner = make_trainer(
        fitted.model,
        optimizer or optax.adam(_GENTLE_RATE),
        rules,
        terms=terms,
        metric=parameters.own_metric or "euclidean",
        delay_objective=delays and not was_met,
        **parameters.trained_graph.options,
    )

    def read(x: Batch | Array, valid: Array | None) -> Batch:
        batch = as_batch(x, valid=valid)
        raw = jnp.asarray(batch.x)
        points = measured(preprocessing, raw.reshape(len(raw), -1))
        own = points if parameters.own_metric else None
        return batch._replace(x=as_features(fitted, raw), points=own, raw=raw)

    @full_precision()
    def init(key: Array, x: Array, *args: Any, valid: Array | None = None, **options: Any) -> Any:
        return inner.init(key, read(x, valid), *args, **options)

    @full_precision()
    def step(
        key: Array, state: TrainState, x: Array, *args: Any, valid: Any = None, **options: Any
    ) -> Any:
        return inner.step(key, state, read(x, valid), *args, **options)

    @full_precision()
    def prepare(x: Array, *, valid: Array | None = None) -> Batch:
        return as_batch(x, valid=valid)._replace(geometry=inner.prepare(read(x, valid)).geometry)

    # `noise_variance` is the last error of a cell, and the history has it as a share.
    row_error = summary.noise_variance / fitted.cell_variance(1)
    variance = row_error / (summary.constraints["reconstruction"].value or 1)
    blank = np.zeros((2, *fitted.row_shape), np.float32)
    state = jax.jit(init)(jax.random.key(0), blank, variance, params=fitted.variables)
    state = state._replace(step=jnp.int32(summary.history["step"][-1]))
    return Trainer(init, step, prepare), state.with_scale(scale)


def _last_rules(parameters: Parameters, summary: FitSummary) -> dict[str, Constraint]:
    """The fit's constraints, whose multipliers start where they were in its last round."""
    rules, rate = {}, given_or(parameters.settings.multiplier_rate, Constraint(0).rate)
    for name, (_, bound, met) in summary.constraints.items():
        rule = make_constraint(parameters, float(rate), summary.neighbor_emphasis, name, bound)
        least = max(rule.minimum or 0, np.finfo(np.float32).tiny)
        last = np.clip(summary.history[f"{name}_multiplier"][-1], least, rule.maximum)
        rules[name] = rule._replace(initial=float(last), wait=rule.wait and not met)
    return rules


def _hold(
    fitted: FittedAutoEncoder, params: Params, output: Output, x: Array, aux: Aux, valid: Array
) -> Array:
    """The layout and the neighbours are not stored, so the fitted map stands in for them."""
    posterior: Any = fitted.model.apply(fitted.variables, as_features(fitted, x), method="encode")
    places = jnp.where(valid[:, None], posterior.mean, output.z)  # padding is in its place
    return layout_term(fitted.model, output.z, places) / valid.mean()


def _in_users_units(fitted: FittedAutoEncoder, term_fn: TermFn) -> TermFn:
    """A term sees the map and the decoded rows as `transform` and `inverse_transform` give them."""

    @functools.wraps(term_fn)
    def converted(params: Params, output: Output, x: Array, aux: Aux, **options: Any) -> Array:
        z, posterior = optax.tree.scale(fitted.unit, (output.z, output.posterior))
        output = output._replace(z=z, posterior=posterior, scale=output.scale / fitted.unit)
        output = output._replace(reconstruction=as_raw_rows(fitted, output.reconstruction))
        return term_fn(params, output, x, aux, **options)

    return converted if callable(term_fn) else term_fn

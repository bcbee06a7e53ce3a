"""How new rows will score under a model that was trained on all rows.

The map stays as it is. Without a fold of the rows, new anchors are placed on it and a new decoder
is trained, which is quick, and those score the fold.
"""

import functools
import math
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jlpae._lpae.holding_out import MOST_SCORED, without_groups
from jlpae._lpae.inference import FittedAutoEncoder, encode_features
from jlpae._lpae.laying_out import anchors_on
from jlpae._lpae.loop import Run
from jlpae._lpae.novelty import score_some
from jlpae._lpae.problem import make_problem
from jlpae._lpae.rounds import ROUND_STEPS
from jlpae._lpae.start import Start, new_state
from jlpae._lpae.task import Task
from jlpae._math.trees import Params
from jlpae._models.anchors import AnchorEncoder
from jlpae._models.autoencoder import AutoEncoder

_N_FOLDS = 5
_ENOUGH_SCORES = 350  # a rate of 5% is then 3.2 to 7.0%, nine times in ten
_LEAST_ROWS = 20
_FIT_OVER_UPDATE, _MOST_STEPS = 5, 2000
_ADAM = optax.scale_by_adam(b2=0.99)
_init = jax.jit(_ADAM.init)


def rehearse(
    task: Task, fitted: FittedAutoEncoder, begun: Start, run: Run, n_steps: int
) -> tuple[float, ...]:
    plan, pool, encoder = begun.plan, begun.pools.first, fitted.model.encoder
    if len(pool.rows) < _LEAST_ROWS:
        return ()
    rng, z = np.random.default_rng(run.seed), encode_features(fitted, pool.x)
    untrained = new_state(make_problem(task.parameters, plan), begun.pools, run.seed).params
    fresh = {name: part for name, part in untrained.items() if name not in ("encoder", "prior")}
    planned = plan.n_steps
    if task.previous:  # whose decoder had a whole fit behind it
        n_steps = planned = min(_FIT_OVER_UPDATE * n_steps, _MOST_STEPS)
    rates = np.interp(np.arange(n_steps), [-1, planned // 30, planned], [0, 1, 0])
    rates *= plan.settings.learning_rate or 0
    fair = rng.permutation(np.unique(pool.typical(_N_FOLDS * MOST_SCORED)))
    scores: list[float] = []
    for fold in np.array_split(fair, _N_FOLDS):
        rest = without_groups(begun.pools, np.sort(fold), plan.batch_size)
        if len(scores) >= _ENOUGH_SCORES or not len(rest.held_out):
            continue
        x, places = rest.first.x, z[rest.kept]
        batches = rng.choice(rest.first.typical(len(x)), (n_steps, plan.batch_size))
        trained = _train_decoder(fitted.model, fresh, places, x, batches, rates)
        params = {**fitted.params, "decoder": trained.get("decoder", {})}
        if isinstance(encoder, AnchorEncoder):
            params["encoder"] = anchors_on(encoder, rest.first, places, run.seed)
        scores += score_some(fitted._replace(params=params), task.source, rest.held_out)
    return tuple(sorted(scores))


def _train_decoder(
    model: AutoEncoder,
    params: Params,
    z: np.ndarray,
    x: np.ndarray,
    batches: np.ndarray,
    rates: np.ndarray,
) -> Params:
    # On a CPU, convolutions inside a compiled loop are ten times slower than outside one.
    looped = all(leaf.ndim < 3 for leaf in jax.tree.leaves(params))
    size, state = math.gcd(len(rates), ROUND_STEPS) if looped else 1, (params, _init(params))
    for some, paces in zip(*(np.split(a, len(a) // size) for a in (batches, rates)), strict=True):
        state = _steps(model, state, z[some], x[some], paces.astype(np.float32))
    return state[0]


@functools.partial(jax.jit, static_argnames="model")
def _steps(model: AutoEncoder, state: Any, z: Array, x: Array, rates: Array) -> Any:
    def error(params: Params, z: Array, x: Array) -> Array:
        decoded: Any = model.apply({"params": params}, z, method="decode")
        return ((decoded.reshape(x.shape) - x) ** 2).sum()

    def step(state: Any, given: tuple[Array, Array, Array]) -> tuple[Any, None]:
        (params, moments), (z, x, rate) = state, given
        updates, moments = _ADAM.update(jax.grad(error)(params, z, x), moments)
        return (optax.apply_updates(params, optax.tree.scale(-rate, updates)), moments), None

    return jax.lax.scan(step, state, (z, x, rates))[0]

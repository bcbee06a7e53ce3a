"""A whole fit, from rows to a trained model."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jlpae._fitting import checkpoints, rows, start
from jlpae._fitting.calibration import calibrate
from jlpae._fitting.fitted import Fitted
from jlpae._fitting.layouts import choose_layout
from jlpae._fitting.loop import Callback, train
from jlpae._fitting.pools import POOL_ROWS, Pools
from jlpae._fitting.preprocessing import Preprocessing, fit_preprocessing
from jlpae._fitting.recipes import (
    Plan,
    Request,
    choose_architecture,
    choose_batch_size,
    choose_plan,
    is_code,
)
from jlpae._fitting.report import Report, make_report
from jlpae._fitting.settings import Settings
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.networks import ConvDecoder
from jlpae._models.priors.base import Prior
from jlpae._models.priors.vamp import VampPrior
from jlpae._support.atomic import PathLike


def fit(
    request: Request,
    source: rows.Source,
    row_shape: tuple[int, ...],
    *,
    seed: int,
    devices: tuple[Any, ...],
    callbacks: Sequence[Callback],
    checkpoint_dir: PathLike | None,
    verbose: bool,
) -> tuple[Fitted, Report]:
    description, earlier = {}, None
    if checkpoint_dir is not None:
        description = {**_describe(request), "data": rows.fingerprint(source), "random_state": seed}
        earlier = checkpoints.check(checkpoint_dir, description)
    sizes = choose_architecture(request, row_shape)
    if earlier:  # a resumed fit keeps what was chosen for it, even if the defaults have changed
        sizes = Architecture.from_json(earlier["architecture"])
    own_prior = request.prior if isinstance(request.prior, Prior) else None
    if isinstance(own_prior, VampPrior) and own_prior.input_shape != sizes.feature_shape:
        raise ValueError(
            f"The encoder's inputs have shape {sizes.feature_shape} after preprocessing, so the "
            f"VampPrior needs that input_shape, not {own_prior.input_shape}. Or use prior='vamp'."
        )
    model = build_model(sizes, encoder=request.encoder, decoder=request.decoder, prior=own_prior)
    steps = _fit_preprocessing(request, sizes, source, seed)
    metric = request.metric if callable(request.metric) else "euclidean"
    pools = Pools(
        source,
        steps,
        feature_shape=sizes.feature_shape,
        metric=metric,
        n_neighbors=request.n_neighbors + 1,
        min_rows=choose_batch_size(request, sizes),
        seed=seed,
    )
    pool = pools.first()
    wanted = "pca" if request.settings.start == "random" else request.settings.start
    layout = choose_layout(pool, sizes, metric, wanted)
    plan = choose_plan(request, sizes, model, layout, pools.size)
    if earlier:
        choices = {**earlier["plan"], "settings": Settings(**earlier["plan"]["settings"])}
        plan = dataclasses.replace(plan, **choices)
    elif checkpoint_dir is not None:
        checkpoints.claim(checkpoint_dir, description, _choices(sizes, plan))
    run = functools.partial(train, plan, devices, pools=pools, seed=seed)

    state, history, interrupted = start.initial_state(plan, pool, seed), None, False
    if resumed := checkpoint_dir is not None and checkpoints.restore(checkpoint_dir, state):
        state, history = resumed
    else:
        try:
            state = start.warm_start(plan, sizes, state, pool, layout, seed)
            state = start.set_bounds(request, plan, sizes, state, pool, layout, run, verbose)
        except KeyboardInterrupt:
            interrupted = True

    outcome = run(
        state,
        until=0 if interrupted else plan.n_steps,
        history=history,
        callbacks=callbacks,
        checkpoint_dir=checkpoint_dir,
        checkpoint_every=request.settings.checkpoint_every,
        progress="Fitting" if verbose else None,
    )
    if interrupted:
        outcome = outcome._replace(stop_reason="interrupted")
    params = jax.device_get(outcome.state.params)
    fitted = calibrate(
        Fitted(sizes, model, params, steps, row_shape), source, pools, request.metric
    )
    return fitted, make_report(plan, outcome, fitted, len(devices))


def _fit_preprocessing(
    request: Request, sizes: Architecture, source: rows.Source, seed: int
) -> Preprocessing:
    summary = rows.summarise(source, moments=request.standardize)
    if (summary.low == summary.high).all():
        raise ValueError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(summary.low).max(), np.abs(summary.high).max())
    if not 1e-100 < extent < 1e100:
        raise ValueError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    size = rows.affordable_rows(source, POOL_ROWS)
    sample = rows.take(source, rows.sample_indices(source.shape[0], size, seed))
    spread: Any = {"projected": "row", "dense": "column", "convolutional": "range"}[sizes.networks]
    if isinstance(request.decoder, ConvDecoder):  # it ends in tanh
        spread = "range"
    return fit_preprocessing(
        sample,
        summary,
        cosine=request.metric == "cosine",
        spread=spread,
        n_axes=sizes.n_axes if sizes.networks == "projected" else None,
    )


def _choices(sizes: Architecture, plan: Plan) -> dict[str, Any]:
    """What the recipe chose, as a checkpoint stores it."""
    numbers = {name: getattr(plan, name) for name in ("emphasis", "n_steps", "batch_size")}
    return {
        "architecture": dataclasses.asdict(sizes),
        "plan": {**numbers, "settings": dataclasses.asdict(plan.settings)},
    }


def _describe(request: Request) -> dict[str, Any]:
    """The parameters that a resumed fit must share. Code can only be told from no code."""
    fields = {**vars(request), **dataclasses.asdict(request.settings)}
    del fields["settings"], fields["checkpoint_every"]
    return {name: "own" if is_code(value) else value for name, value in fields.items()}

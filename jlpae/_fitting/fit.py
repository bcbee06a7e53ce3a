"""A whole fit, from rows to a trained model."""

import dataclasses
import functools
import hashlib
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
    Request,
    choose_architecture,
    choose_batch_size,
    choose_plan,
    is_code,
)
from jlpae._fitting.report import Report, make_report
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.priors.base import Prior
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
    sizes = choose_architecture(request, row_shape)
    own_prior = request.prior if isinstance(request.prior, Prior) else None
    model = build_model(sizes, encoder=request.encoder, decoder=request.decoder, prior=own_prior)
    steps, fingerprint = _fit_preprocessing(request, sizes, source, seed)
    if checkpoint_dir is not None:
        description = {**_describe(request), "data": fingerprint, "random_state": seed}
        checkpoints.claim(checkpoint_dir, description)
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
) -> tuple[Preprocessing, str]:
    """Also returns a fingerprint of the data."""
    summary = rows.summarise(source, moments=request.standardize)
    if (summary.low == summary.high).all():
        raise ValueError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(summary.low).max(), np.abs(summary.high).max())
    if not 1e-100 < extent < 1e100:
        raise ValueError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    size = rows.affordable_rows(source, POOL_ROWS)
    sample = rows.take(source, rows.sample_indices(source.shape[0], size, seed))
    spread: Any = {"projected": "row", "dense": "column", "convolutional": "range"}[sizes.networks]
    steps = fit_preprocessing(
        sample,
        summary,
        cosine=request.metric == "cosine",
        spread=spread,
        n_axes=sizes.n_axes if sizes.networks == "projected" else None,
    )
    cells = rows.dense(sample[:: -(-sample.shape[0] // 64)])
    digest = hashlib.sha256(np.vstack([summary.low, summary.high, cells]).tobytes())
    return steps, f"{source.shape[0]} rows, {digest.hexdigest()[:16]}"


def _describe(request: Request) -> dict[str, Any]:
    """The parameters that a resumed fit must share. Code can only be told from no code."""
    fields = {**vars(request), **dataclasses.asdict(request.settings)}
    del fields["settings"], fields["checkpoint_every"]
    return {name: "own" if is_code(value) else value for name, value in fields.items()}

"""The first stage: from the user's rows to what the networks are given."""

import dataclasses
import math
from typing import Any

import numpy as np

from jlpae._data import rows
from jlpae._data.preprocessing import (
    N_LEADING_AXES,
    NEGATIVE_COUNTS,
    Preprocessing,
    fit_measures,
    fit_preprocessing,
    log_counts,
    unchanged,
)
from jlpae._data.units import looks_like_counts, looks_like_logs
from jlpae._lpae.prepare.correction import check_likelihood, fit_batches
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.settings import given_or
from jlpae._models.architectures import PRESETS, Architecture
from jlpae._models.likelihoods import check_range
from jlpae._models.networks import ConvDecoder
from jlpae._models.priors.vamp import VampPrior
from jlpae._support.errors import InputError, warn

SAMPLE_ROWS = 8192
_HINT_ROWS = 256
_AXES_AT_A_TIME = 16
_STANDS_OUT = 1.5
_LARGEST_VALUE = 1e100  # squares, and their sums, must fit into float64
_BERNOULLI_HIDDEN = (256, 256)


def choose_architecture(task: Task) -> Architecture:
    """Without anchors, which `choose_plan` may add."""
    weighs_genes = task.units.normalize_counts and task.refines_rows
    if task.previous:
        return dataclasses.replace(task.previous.architecture, decodes_all=weighs_genes)
    parameters, row_shape = task.parameters, task.row_shape
    preset, size, settings = parameters.architecture, parameters.n_components, parameters.settings
    paper = parameters.recipe == "paper"
    if preset is None and (paper or parameters.encoder or parameters.decoder):
        preset = "cifar10" if paper and len(row_shape) == 3 and row_shape[2] == 3 else "mocap"
    if preset == "cifar10" and len(row_shape) != 3:
        raise InputError(
            "architecture='cifar10' needs images of shape (n, height, width, channels), "
            f"but each row has shape {row_shape}."
        )
    d = math.prod(row_shape)
    n_axes = d if d <= max(128, 2 * size + 1) else max(127, 2 * size)
    width = max(128, 2 * size)
    encoder, decoder = PRESETS[preset] if preset else ((width,) * 4, (width,) * 2)
    if preset is None and parameters.likelihood == "bernoulli":  # it needs a logit for each cell
        preset, encoder, decoder = "dense", _BERNOULLI_HIDDEN, _BERNOULLI_HIDDEN
    feature_shape = row_shape if preset else (n_axes + (n_axes < d),)
    if isinstance(parameters.prior, VampPrior) and parameters.prior.input_shape != feature_shape:
        raise InputError(
            f"The encoder's inputs have shape {feature_shape} after preprocessing, so the "
            f"VampPrior needs that input_shape, not {parameters.prior.input_shape}. "
            "Or use prior='vamp'."
        )
    return Architecture(
        networks={None: "projected", "cifar10": "convolutional"}.get(preset, "dense"),
        n_components=size,
        feature_shape=feature_shape,
        encoder_hidden=given_or(settings.encoder_hidden, encoder),
        decoder_hidden=given_or(settings.decoder_hidden, decoder),
        n_axes=n_axes,
        n_encoded_axes=max(48, 2 * size),
        prior=parameters.prior if isinstance(parameters.prior, str | None) else "own",
        prior_width=256 if paper or size > 16 else 64,
        n_pseudo_inputs=settings.n_pseudo_inputs,
        widen_prior=not paper,
        likelihood=parameters.likelihood,
        decodes_all=weighs_genes,
    )


def choose_features(task: Task, architecture: Architecture) -> Preprocessing:
    """An update keeps its model's units, and its axes too unless they leave something out."""
    parameters, source, seed = task.parameters, task.source, task.seed
    standardize, counts = task.units
    options: dict[str, Any] = {"prepare": log_counts} if counts else {}
    with np.errstate(invalid="ignore", divide="ignore"):  # negative counts are refused below
        statistics = rows.column_statistics(source, moments=standardize, **options)
    if counts and statistics.low.min() < 0:
        raise InputError(NEGATIVE_COUNTS)
    if (statistics.low == statistics.high).all():
        raise InputError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(statistics.low).max(), np.abs(statistics.high).max())
    if not 1 / _LARGEST_VALUE < extent < _LARGEST_VALUE:
        raise InputError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    before = task.previous and task.previous.preprocessing
    if before and before.batches and isinstance(source, rows.Batched):
        n_fitted = max(before.batches.n_fitted, len(source.batch.categories))
        before = before._replace(batches=before.batches._replace(n_fitted=n_fitted))
    categories = getattr(rows.plain(source), "categories", None)
    check_likelihood(parameters.likelihood, source)
    if parameters.likelihood == "bernoulli":
        check_range(parameters.likelihood, np.stack([statistics.low, statistics.high]))
        return unchanged(len(statistics.low))._replace(categories=categories)
    floor = np.where(statistics.low < 0, -np.inf, 0)
    if before and before.floor is not None:
        floor = np.minimum(floor, before.floor)
    if before and task.keeps_axes:
        return before._replace(floor=floor)
    size = rows.affordable_rows(rows.plain(source), SAMPLE_ROWS)
    sample = rows.take(source, rows.sample_indices(source.shape[0], size, seed))
    measures = fit_measures(rows.plain(sample), statistics, counts=counts, categories=categories)
    if before:
        kept = ("shift", "column_scale", "batches")
        measures = measures._replace(**{name: getattr(before, name) for name in kept})
    elif isinstance(source, rows.Batched):
        measures = measures._replace(batches=fit_batches(measures, source, seed))
    first, metric, decoder = rows.plain(sample)[:_HINT_ROWS], parameters.metric, parameters.decoder
    if not (counts or categories) and metric == "euclidean" and looks_like_counts(first):
        warn(
            "X looks like raw counts, whose map shows little but each row's total. Pass "
            "normalize_counts=True (--normalize-counts) to divide by the totals and take log1p."
        )
    if counts and looks_like_logs(first):
        warn("X looks like logarithms already, and normalize_counts is meant for raw counts.")
    ends_in_tanh = architecture.networks == "convolutional" or isinstance(decoder, ConvDecoder)
    return fit_preprocessing(
        measures._replace(floor=floor),
        sample,
        statistics,
        # Sets of one kind then lie together, however many members each has.
        metric="cosine" if task.refines_rows and metric == "jaccard" else metric,
        spread="range" if ends_in_tanh else "row" if architecture.is_projected else "column",
        n_axes=architecture.n_axes if architecture.is_projected else None,
        weighs_genes=architecture.decodes_all,
    )


def count_signal_axes(
    source: rows.Source, preprocessing: Preprocessing, x: np.ndarray, n_components: int
) -> int:
    """How many of the inputs `x` stand out from noise. Of few, wide rows, most do not.

    The threshold is that of Gavish and Donoho (2014), for noise as strong as the axes after each.
    """
    d, width = rows.n_columns(source), x[0].size
    if preprocessing.axes is None or (n_axes := preprocessing.axes.shape[1]) == d:
        return width
    variances = np.einsum("ij,ij->j", x, x, dtype=float)
    if preprocessing.counts:
        # Their noise differs by gene, so the threshold would pass every axis. Twice as many are
        # taken as stand out from the last of the leading ones.
        leading = variances[:N_LEADING_AXES]
        count = 2 * int((leading > _STANDS_OUT * leading[-1]).sum())
        count = min(count, N_LEADING_AXES)
    else:
        ratio = d / min(source.shape[0], rows.affordable_rows(rows.plain(source), SAMPLE_ROWS))
        noise = np.cumsum(variances[::-1])[::-1][1:] / (d - np.arange(1, n_axes + 1))
        root = math.sqrt(ratio**2 + 14 * ratio + 1)
        threshold = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + root)
        count = int(np.append(variances[:n_axes] > noise * threshold, False).argmin())
    # Rounded up, so that similar data needs no compilation.
    count = _AXES_AT_A_TIME * math.ceil(max(count, 2 * n_components, 1) / _AXES_AT_A_TIME)
    return min(count, n_axes)

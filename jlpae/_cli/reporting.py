"""Gathering the numbers of a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jlpae._cli import judging
from jlpae._cli.messages import cytometry_steps
from jlpae._cli.models import Model
from jlpae._cli.replacing import wrote
from jlpae._data.rows import Block, sample_indices
from jlpae._data.units import Units
from jlpae._files.table import Table, listing
from jlpae._report import Distances, Quality, Report, write_report
from jlpae.metrics._distances import distances_from
from jlpae.metrics._judging import MIN_ROWS, judge_each_row, judged_rows

_MAP_ROWS = 200_000
_DISTORTION_ROWS = 10_000
_DISTANCE_ROWS = 500
_SETTINGS = ("n_components", "graph", "prior", "n_neighbors", "metric", "recipe")


def write(path: Path, model: Model, table: Table, data: Sequence[str]) -> None:
    estimator, quality = model.estimator, _quality(model, table)
    shown = table.take(sample_indices(len(table), _MAP_ROWS, 0))
    z = estimator.transform(shown.values)
    some = judged_rows(shown.values, _DISTORTION_ROWS)
    x = estimator.standardized(shown.take(some).values)
    distortion = np.full((2, len(shown)), np.nan)
    distortion[:, some] = judge_each_row(x, z[some], model.metric)
    note = ""
    if len(shown) < len(table):
        note += f"The map shows a seeded sample of {len(shown):,} rows. "
    if len(some) < len(shown):
        note += f"Both are measured among a seeded sample of {len(some):,} rows; the rest are grey."
    if model.is_autoencoder:
        history = estimator.history_
    else:
        history = {"step": np.arange(estimator.n_iter_) + 1, "ELBO": estimator.elbo_history_}
    content = Report(
        title=f"Map of {listing((Path(name).name or '.' for name in data), 4)}",
        facts=_facts(model, table),
        verdicts=[
            *judging.verdicts(model),
            judging.decoder_verdict(quality.figures, quality.pca_figures),
        ],
        z=z,
        carried=shown.carried,
        label=table.label,
        stretch=distortion[0],
        false_neighbors=distortion[1],
        scores=estimator.score_samples(shown.values),
        map_note=note,
        quality=quality,
        distances=_distances(x, z[some], model.metric),
        history=history,
        constraints=getattr(estimator, "constraints_", {}),
    )
    write_report(path, content)
    wrote(path, "report")


def _quality(model: Model, table: Table) -> Quality:
    judged = training = table
    if not model.was_fitted_on(table):
        note = (
            f"Measured on the {len(table):,} rows given. They count as held out if the model was "
            "not trained on them. PCA is fitted on these very rows, which favours it."
        )
    elif model.record.n_held_out < MIN_ROWS:
        note = (
            f"Measured on the {len(table):,} training rows, since none were held out; new rows "
            "will do worse. Fit with --holdout, or report on other rows, to see by how much."
        )
    else:
        judged, training = model.record.split(table)
        note = f"Measured on {len(judged):,} held-out rows. Neither the model nor PCA saw them."
    if (n_tested := len(judging.sample(judged))) < len(judged):
        note += f" The figures use a seeded sample of {n_tested:,}."
    if judging.is_supervised(model) and judged is table:
        note += f" {judging.MAYBE_SUPERVISED}"
    by_pca = judging.figures_of_pca(model, judged, training)
    return Quality(note, judging.figures(model, judged), by_pca)


def _distances(x: Block, z: np.ndarray, metric: str) -> Distances:
    """From some rows to all, so that their nearest are the neighbours that the map should keep."""
    order = np.random.default_rng(0).permutation(len(z))
    in_data, on_map = (
        distances_from(rows[order], slice(_DISTANCE_ROWS), kind)
        for rows, kind in [(x, metric), (z.astype(float), "euclidean")]
    )
    return Distances(in_data, on_map)


def _facts(model: Model, table: Table) -> dict[str, str]:
    estimator, shape = model.estimator, " x ".join(map(str, table.values.shape[1:]))
    facts = {
        "model": type(estimator).__name__,
        **{name: getattr(estimator, name, "") for name in _SETTINGS},
        **{name: getattr(estimator, f"{name}_", "") for name in Units._fields},
        "events": cytometry_steps(table.compensated, table.cofactor),
        "rows": f"{len(table):,}",
        "features": listing(table.names, 40) if table.names else shape,
    }
    return {name: str(fact) for name, fact in facts.items() if fact != ""}

"""The fit command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jlpae
from jlpae._cli import judging, outputs
from jlpae._cli.flags import Given, Method, Reading
from jlpae._cli.given import read_graph, read_start
from jlpae._cli.inputs import choose_label, read_data
from jlpae._cli.messages import INTERRUPTED, say
from jlpae._cli.models import Model, is_h5ad
from jlpae._cli.record import RATES, Record, as_notes, fingerprint
from jlpae._cli.replacing import Kind, check_outputs, wrote
from jlpae._data import rows
from jlpae._data.cells import Cells
from jlpae._data.names import NOTE
from jlpae._data.units import Units, explain_units
from jlpae._files.table import Table
from jlpae._files.writing import check_output, map_result
from jlpae._storage import checkpoints
from jlpae._storage.model_file import read_model_file
from jlpae._support.atomic import check_writable
from jlpae._support.errors import InputError
from jlpae._support.thresholds import thresholds
from jlpae.metrics._judging import MIN_ROWS

_PARAMETERS = {
    "dim": "n_components",
    "seed": "random_state",
    "steps": "n_steps",
    "neighbors": "n_neighbors",
    "devices": "n_devices",
}
_EXIT_STATUS = {"interrupted": INTERRUPTED, "non-finite": 1}
_KINDS: tuple[Kind, ...] = ("model", "map", "picture", "report")
_HOLDS_THE_ROWS = (
    "An LL-LVM needs its rows, so this file holds all training rows: share it as you would the "
    "table itself."
)
_DOMINANT_SHARE = 0.9
_MOST_CLASSES, _MOST_CODES = 200, 20  # more whole numbers than that may be a measurement
_SCORED_ROWS = 10_000  # for the thresholds of `jlpae score`


class Outputs(NamedTuple):
    model: Path
    embedding: Path | None
    plot: Path | None
    report: Path | None


def fit(
    data: Sequence[str],
    reading: Reading,
    method: Method,
    given: Given,
    paths: Outputs,
    holdout: float | None,
    checkpoint_dir: Path | None,
) -> int:
    _check(paths, [*data, reading.labels, given.distances, given.init], checkpoint_dir)
    previous = Model.load(given.warm_start) if given.warm_start else None
    if previous:
        previous.require_autoencoder("--warm-start")
    estimator = _estimator(method, previous)
    for name, value in [("checkpoint-dir", checkpoint_dir), ("distances", given.distances)]:
        if value and method.method != "lpae":
            raise InputError(f"--{name} does not apply to --method {method.method}.")
    table = previous.read(data, reading) if previous else read_data(data, reading)
    label = choose_label(table, reading.label, previous and previous.record.label)
    record = Record(
        key=(is_h5ad(data) and (reading.key or (previous and previous.record.key))) or "",
        label=label or "",
        classes=_classes(table, label, named=bool(reading.label)),
        fingerprint=fingerprint(table),
        seed=method.seed,
        # An update has seen its old rows, so a report gains nothing by holding those out.
        n_held_out=_count_held_out(
            len(table), holdout, for_report=bool(paths.report and not previous)
        ),
        columns=() if table.names else tuple(reading.columns or ()),
        exclude=() if table.names else tuple(reading.exclude or ()),
    )
    held_out, training = table.split(record.held_out(len(table)))
    say(f"Fitting on {jlpae.describe_devices()}.")
    options: dict[str, Any] = {"checkpoint_dir": checkpoint_dir} if checkpoint_dir else {}
    trained = np.setdiff1d(np.arange(len(table)), record.held_out(len(table)))
    if given.init:
        estimator.set_params(
            init=read_start(given.init, len(table), estimator.n_components)[trained]
        )
    if given.distances:
        options["graph"] = read_graph(given.distances, data, len(table))[trained][:, trained]
    if getattr(estimator, "label_weight", 0):
        if not (reading.label or (label and (reading.labels or previous))):
            raise InputError("--label-weight needs the column of the labels: pass --label.")
        options["y"] = training.carried[label]
    X = Cells(training.values, table.names) if table.of_cells and not previous else training.values
    try:
        estimator.fit(X, feature_names=table.names or None, **options)
    except (KeyboardInterrupt, FloatingPointError):
        if not hasattr(estimator, "unfinished_"):
            say("Stopped before there was a model to save. Nothing was written.")
            raise
    if hasattr(estimator, "unfinished_"):
        estimator = estimator.unfinished_
        paths = _beside_finished_work(paths)
    notes = {NOTE: dict(table.ids)} if table.ids and not previous else {}
    # At once, so that no later failure can cost the training.
    estimator.save(paths.model, notes=notes | as_notes(record))
    model, judged = Model(estimator, record), held_out if record.n_held_out else training
    # An update's held-out rows may be old ones. An LL-LVM scores a training row without itself.
    if (record.n_held_out and not previous) or not model.is_autoencoder:
        scores = estimator.score_samples(judging.sample(judged, _SCORED_ROWS).values)
        record = record._replace(n_scored=len(scores), thresholds=thresholds(scores, RATES))
        estimator.save(paths.model, notes=notes | as_notes(record))
    wrote(paths.model, "model", "" if model.is_autoencoder else _HOLDS_THE_ROWS)
    _write_extras(paths, model, table, data)
    if not previous:
        _say_units(model, training)
    _summarise(model, judged, training)
    return _EXIT_STATUS.get(getattr(estimator, "stop_reason_", ""), 0)


def _beside_finished_work(paths: Outputs) -> Outputs:
    """Where a fit that was cut short may write. It replaces nothing but an unfinished model."""
    path = paths.model
    while not _is_free_for_a_cut_fit(path):
        path = path.with_stem(f"{path.stem}.unfinished")
    if path != paths.model:
        say(f"The fit was cut short, so {paths.model} stays as it was.")
        return Outputs(path, None, None, None)
    return Outputs(path, *(None if extra and extra.exists() else extra for extra in paths[1:]))


def _is_free_for_a_cut_fit(path: Path) -> bool:
    if not path.exists() or not path.stat().st_size:
        return True
    try:
        return read_model_file(path)[0]["report"]["stop_reason"] in _EXIT_STATUS
    except (InputError, OSError, KeyError):
        return False


def _check(paths: Outputs, data: Sequence[str | Path | None], checkpoint_dir: Path | None) -> None:
    check_outputs(zip(paths, _KINDS, strict=True), data)
    for path in filter(None, paths):
        if checkpoint_dir and checkpoints.uses(checkpoint_dir, path):
            raise InputError(f"Cannot write {path}: --checkpoint-dir needs that name.")
    if str(paths.model) == "-":
        raise InputError("A model cannot go to standard output. Name a file: -o model.jlpae.")
    check_writable(paths.model)
    if paths.embedding:
        check_output(paths.embedding)
    if paths.plot:
        outputs.check_picture(paths.plot)
    if paths.report:
        from jlpae._report import check_report

        check_report(paths.report)


def _estimator(method: Method, previous: Model | None) -> Any:
    """An update keeps its model's parameters, except for those that a flag changes."""
    estimator = jlpae.LPAE() if method.method == "lpae" else jlpae.LLLVM()
    if previous:
        estimator = previous.estimator.set_params(warm_start=True)
    for name, value in method._asdict().items():
        if name == "method" or value is None or (previous and value == getattr(Method(), name)):
            continue
        parameter = _PARAMETERS.get(name, name)
        if parameter not in estimator.get_params():
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to --method {method.method}."
            )
        estimator.set_params(**{parameter: None if value == "none" else value})
    return estimator


def _classes(table: Table, label: str | None, *, named: bool) -> tuple[str, ...]:
    """Text may be a diagnosis or a name, so it goes into the model only from a column asked for."""
    column = table.carried[label].dropna() if label else None
    if (
        column is None
        or column.dtype.kind == "f"
        or not (named or column.dtype.kind in "biu")
        or column.nunique() > (_MOST_CLASSES if column.dtype.kind == "O" else _MOST_CODES)
    ):
        return ()
    return tuple(column.astype(object).map(str).unique())


def _say_units(model: Model, table: Table) -> None:
    """What "auto" chose or, of columns that were taken as they are, whether one decides the map."""
    estimator = model.estimator
    for line in explain_units(estimator):
        say(line)
    if estimator.standardize is True or any(
        getattr(estimator, f"{name}_", False) for name in Units._fields
    ):
        return
    if len(table.values.shape) > 2 or table.values.shape[1] < 2:
        return
    values = rows.dense(rows.take(judging.sample(table).values, slice(None)))
    variances = (values / (np.abs(values).max() or 1)).var(axis=0)
    top = int(variances.argmax())
    if variances[top] > _DOMINANT_SHARE * variances.sum():
        say(
            f"warning: Column {table.names[top] if table.names else top + 1} holds "
            f"{variances[top] / variances.sum():.0%} of the variance, so the map will show little "
            "else. If it is a clock, a count or a code, leave it out with --exclude. If the "
            "columns have different units, pass --standardize."
        )


def _count_held_out(n_rows: int, share: float | None, *, for_report: bool) -> int:
    if share is not None:
        count = round(share * n_rows)
    else:
        count = min(max(n_rows // 10, 20), 2000) if for_report and n_rows >= 100 else 0
    if share and count < MIN_ROWS:
        raise InputError(f"--holdout {share:g} leaves {count} rows, too few to judge a map on.")
    if count:
        say(f"Holding {count:,} rows out of training. To train on all, pass --holdout 0.")
    return count


def _write_extras(paths: Outputs, model: Model, table: Table, data: Sequence[str]) -> None:
    if paths.embedding or paths.plot:
        z = model.estimator.transform(table.values)
    if paths.embedding:
        outputs.write_result(paths.embedding, map_result(z, table.carried))
    if paths.plot:
        outputs.draw_map(paths.plot, model, z, model.labels(table, None))
    if paths.report:
        from jlpae._cli import reporting

        reporting.write(paths.report, model, table, data, None)


def _summarise(model: Model, judged: Table, training: Table) -> None:
    kind = "held-out rows" if model.record.n_held_out else "training rows"
    if len(judged) >= MIN_ROWS:
        figures = judging.figures(model, judged, None)
        for line in judging.figure_lines(figures, len(judged), kind):
            say(line)
        if judging.is_supervised(model) and not model.record.n_held_out:
            say(judging.SUPERVISED)
        is_good, text = judging.decoder_verdict(
            figures, judging.figures_of_pca(model, judged, training)
        )
        say(text if is_good else f"warning: {text}")
    for _, sentence in judging.verdicts(model):
        say(sentence)

"""The fit command."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jlpae
from jlpae._cli import INTERRUPTED, inputs, outputs, say
from jlpae._cli.flags import Given, Method, Outputs, Reading, typed
from jlpae._cli.inputs import NOTE, RATES, Model, Record, read_data, read_graph, read_map
from jlpae._data import cells, rows
from jlpae._data.inputs import shows_progress
from jlpae._data.units import explain_units
from jlpae._files.table import Table
from jlpae._storage import checkpoints
from jlpae._storage.model_file import read_model_file
from jlpae._support.errors import InputError
from jlpae._support.thresholds import thresholds
from jlpae.metrics._judging import MIN_ROWS, judged_rows

_PARAMETERS = {"dim": "n_components", "seed": "random_state"}
_PARAMETERS |= {name: f"n_{name}" for name in ("steps", "neighbors", "devices")}
_ANY_METHOD = ("holdout", "features")
_EXIT_STATUS = {"interrupted": INTERRUPTED, "non-finite": 1}
_HOLDS_THE_ROWS = "It holds all training rows, as an LL-LVM must: share it as you would the table."
_MOST_CLASSES, _MOST_CODES = 200, 20  # more whole numbers than that may be a measurement
_SCORED_ROWS = 10_000  # for the thresholds of `jlpae score`


def fit(data: Sequence[str], reading: Reading, method: Method, given: Given, paths: Outputs) -> int:
    for path in filter(None, paths):
        if given.checkpoint_dir and checkpoints.uses(given.checkpoint_dir, path):
            raise InputError(f"Cannot write {path}: --checkpoint-dir needs that name.")
    if given.features and not paths.report:
        raise InputError("--features needs --report. To choose the features, use --columns.")
    previous = inputs.load(given.warm_start, "--warm-start") if given.warm_start else None
    estimator = _estimator(method, given, previous)
    if (reading.batch or reading.categories) and method.method == "lllvm":
        raise InputError("--batch and --categories do not apply to --method lllvm.")
    table = previous.read(data, reading, adapts=True) if previous else read_data(data, reading)
    # An update has seen its old rows, so a report gains nothing by holding those out.
    n_held_out = _count_held_out(len(table), given.holdout, bool(paths.report and not previous))
    record = _record(table, data, reading, previous.record if previous else Record())
    record = record._replace(seed=method.seed or 0, n_held_out=n_held_out)
    trained = np.delete(np.arange(len(table)), held_out := record.held_out(len(table)))
    training = table.take(trained)
    options: dict[str, Any] = {"feature_names": table.order or table.names or None}
    if given.checkpoint_dir:
        options["checkpoint_dir"] = given.checkpoint_dir
    if given.init:
        start = read_map(given.init, Reading._make([None] * len(reading)), estimator.n_components)
        if len(start) != len(table):
            raise InputError(f"--init has {len(start):,} rows, but the data has {len(table):,}.")
        estimator.init = np.asarray(start.values)[trained]
    if given.distances:
        if (graph := read_graph(given.distances, data)).shape != (len(table), len(table)):
            raise InputError(f"--distances has shape {graph.shape}, for {len(table):,} rows.")
        options["graph"] = graph[trained][:, trained]
    if getattr(estimator, "label_weight", 0):
        if not (table.label and (reading.label or reading.labels or previous)):
            raise InputError("--label-weight needs the column of the labels: pass --label.")
        options["y"] = training.carried[table.label]
    X = training.X
    if table.of_cells and not (previous or table.categories):
        X = rows.like(X, cells.Cells(training.values, table.names))
    say(f"Fitting on {jlpae.describe_devices()}.")
    try:
        estimator.fit(X, **options)
    except (KeyboardInterrupt, FloatingPointError):
        if not hasattr(estimator, "unfinished_"):
            say("Stopped before there was a model to save. Nothing was written.")
            raise
    if hasattr(estimator, "unfinished_"):
        estimator, paths = estimator.unfinished_, _beside_finished_work(paths)
    judged = table.take(held_out) if n_held_out else training
    model = _save(Model(estimator, record), paths.output, judged, is_update=bool(previous))
    if paths.embedding or paths.plot:
        outputs.write_map(model, table, paths.embedding, paths.plot)
    if paths.report:
        outputs.report(paths.report, model, table, data, bool(given.features))
    # A fit that shows its progress has said this itself.
    for line in () if previous or shows_progress(estimator.verbose) else explain_units(estimator):
        say(line)
    if model.is_autoencoder:
        kind = "a network" if estimator.encoder_kind_ == "network" else "anchors"
        say(f"The encoder is {kind}. For clusters, pass --encoder anchors; for distances, network.")
    outputs.summarise(model, table)
    return _EXIT_STATUS.get(getattr(estimator, "stop_reason_", ""), 0)


def _estimator(method: Method, given: Given, previous: Model | None) -> Any:
    """An update keeps its model's parameters, except for those whose flags are typed."""
    flags = {name: None if value == "none" else value for name, value in typed(method).items()}
    kind = flags.pop("method", "lpae")
    estimator: Any = (jlpae.LPAE if kind == "lpae" else jlpae.LLLVM)(random_state=0)
    foreign = [name for name in flags if _PARAMETERS.get(name, name) not in estimator.get_params()]
    if kind != "lpae":
        foreign += [n for n in typed(given) if n not in _ANY_METHOD and not hasattr(estimator, n)]
    if foreign:
        raise InputError(f"--{foreign[0].replace('_', '-')} does not apply to --method {kind}.")
    if previous:
        estimator = previous.estimator.set_params(warm_start=True)
    return estimator.set_params(**{_PARAMETERS.get(name, name): flags[name] for name in flags})


def _record(table: Table, data: Sequence[str], reading: Reading, earlier: Record) -> Record:
    """How the table was read. An update keeps the flags of its model that it does not type."""
    hinted = ["header", "transpose", "key", *(["exclude"] if reading.transpose else [])]
    by_position = not table.names and (reading.columns or reading.exclude)
    is_named = bool(reading.label or (earlier.classes and table.label == earlier.label))
    return Record(
        key=(inputs.is_h5ad(data) and reading.key) or earlier.key,
        label=table.label or "",
        fingerprint=rows.glimpse(table.values),
        columns=tuple(reading.columns or ()) if by_position else earlier.columns,
        exclude=tuple(reading.exclude or ()) if by_position else earlier.exclude,
        classes=_classes(table.carried[table.label], is_named) if table.label else (),
        hints={**earlier.hints, **{n: flag for n, flag in typed(reading).items() if n in hinted}},
        compensate=table.compensated,
        arcsinh=table.cofactor,
    )


def _classes(column: Any, is_named: bool) -> tuple[str, ...]:
    """Text may be a diagnosis or a name, so it goes into the model only from a column asked for."""
    kind, classes = column.dtype.kind, tuple(column.dropna().astype(object).map(str).unique())
    is_few = len(classes) <= (_MOST_CLASSES if kind == "O" else _MOST_CODES)
    return classes if is_few and (kind in "biu" or (is_named and kind != "f")) else ()


def _save(model: Model, path: Path, judged: Table, *, is_update: bool) -> Model:
    estimator, record = model
    notes = {cells.NOTE: dict(judged.ids)} if judged.ids and not is_update else {}
    # At once, so that no later failure can cost the training.
    estimator.save(path, notes={**notes, NOTE: record._asdict()})
    # An update's held-out rows may be old ones. An LL-LVM scores a training row without itself.
    if (record.n_held_out and not is_update) or not model.is_autoencoder:
        scores = estimator.score_samples(judged.take(judged_rows(judged.values, _SCORED_ROWS)).X)
        record = record._replace(n_scored=len(scores), thresholds=thresholds(scores, RATES))
        estimator.save(path, notes={**notes, NOTE: record._asdict()})
    outputs.wrote(path, "model", "" if model.is_autoencoder else _HOLDS_THE_ROWS)
    return Model(estimator, record)


def _beside_finished_work(paths: Outputs) -> Outputs:
    """Where a fit that was cut short may write. It replaces nothing but an unfinished model."""
    path = paths.output
    while path.exists() and path.stat().st_size:
        with contextlib.suppress(InputError, OSError, KeyError):
            if read_model_file(path)[0]["report"]["stop_reason"] in _EXIT_STATUS:
                break
        path = path.with_stem(f"{path.stem}.unfinished")
    if path != paths.output:
        say(f"The fit was cut short, so {paths.output} stays as it was.")
        return Outputs(path, None, None, None)
    return Outputs(path, *(None if extra and extra.exists() else extra for extra in paths[1:]))


def _count_held_out(n_rows: int, share: float | None, for_report: bool) -> int:
    usual = min(max(n_rows // 10, 20), 2000) if for_report and n_rows >= 100 else 0
    count = usual if share is None else round(share * n_rows)
    if share and count < MIN_ROWS:
        raise InputError(f"--holdout {share:g} leaves {count} rows, too few to judge a map on.")
    if count:
        say(f"Holding {count:,} rows out of training. To train on all, pass --holdout 0.")
    return count

"""The fit command."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jlpae
from jlpae._cli import judging, outputs
from jlpae._cli.flags import Method, Reading
from jlpae._cli.inputs import choose_label, read_data
from jlpae._cli.messages import say
from jlpae._cli.models import Model, is_h5ad
from jlpae._cli.record import RATES, Record, as_notes, fingerprint
from jlpae._data import rows
from jlpae._files.table import Table
from jlpae._files.writing import check_output, map_result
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
_EXIT_STATUS = {"interrupted": 130, "non-finite": 1}
_DOMINANT_SHARE = 0.9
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
    paths: Outputs,
    holdout: float | None,
    checkpoint_dir: Path | None,
) -> int:
    _check(paths, data)
    estimator = _estimator(method)
    if checkpoint_dir and method.method != "lpae":
        raise InputError(f"--checkpoint-dir does not apply to --method {method.method}.")
    table = read_data(data, reading)
    if not method.standardize:
        _suggest_standardize(table)
    record = Record(
        key=(is_h5ad(data) and reading.key) or "",
        label=choose_label(table, reading.label) or "",
        fingerprint=fingerprint(table),
        seed=method.seed,
        n_held_out=_count_held_out(len(table), holdout, for_report=bool(paths.report)),
        columns=() if table.names else tuple(reading.columns or ()),
        exclude=() if table.names else tuple(reading.exclude or ()),
    )
    held_out, training = table.split(record.held_out(len(table)))
    say(f"Fitting on {jlpae.describe_devices()}.")
    options = {"checkpoint_dir": checkpoint_dir} if checkpoint_dir else {}
    try:
        estimator.fit(training.values, feature_names=table.names or None, **options)
    except KeyboardInterrupt:
        say("Interrupted before there was a model to save. Nothing was written.")
        return _EXIT_STATUS["interrupted"]
    estimator.save(paths.model)  # at once, so that no later failure can cost the training
    judged = held_out if record.n_held_out else training
    scores = estimator.score_samples(judging.sample(judged, _SCORED_ROWS).values)
    record = record._replace(n_scored=len(scores), thresholds=thresholds(scores, RATES))
    estimator.save(paths.model, notes=as_notes(record))
    say(f"Wrote {paths.model}.")
    model = Model(estimator, record)
    _write_extras(paths, model, table, data)
    _summarise(model, judged)
    return _EXIT_STATUS.get(getattr(estimator, "stop_reason_", ""), 0)


def _check(paths: Outputs, data: Sequence[str]) -> None:
    outputs.check_apart(paths, data)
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


def _estimator(method: Method) -> Any:
    estimator = jlpae.LPAE() if method.method == "lpae" else jlpae.LLLVM()
    for name, value in method._asdict().items():
        if name == "method" or value is None:
            continue
        parameter = _PARAMETERS.get(name, name)
        if parameter not in estimator.get_params():
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to --method {method.method}."
            )
        estimator.set_params(**{parameter: None if value == "none" else value})
    return estimator


def _suggest_standardize(table: Table) -> None:
    if len(table.values.shape) > 2 or table.values.shape[1] < 2:
        return
    values = rows.dense(rows.take(judging.sample(table).values, slice(None)))
    variances = (values / (np.abs(values).max() or 1)).var(axis=0)
    top = int(variances.argmax())
    if variances[top] > _DOMINANT_SHARE * variances.sum():
        say(
            f"warning: Column {table.names[top] if table.names else top + 1} holds "
            f"{variances[top] / variances.sum():.0%} of the variance, so the map will show little "
            "else. If the columns have different units, pass --standardize."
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
        outputs.draw_map(paths.plot, model, z, table.carried.get(model.record.label))
    if paths.report:
        from jlpae._cli import reporting

        reporting.write(paths.report, model, table, data, None)


def _summarise(model: Model, judged: Table) -> None:
    kind = "held-out rows" if model.record.n_held_out else "training rows"
    if len(judged) >= MIN_ROWS:
        for line in judging.figure_lines(
            model.estimator.evaluate(judged.values), len(judged), kind
        ):
            say(line)
    for _, sentence in judging.verdicts(model):
        say(sentence)

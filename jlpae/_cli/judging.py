"""How good a model's map is: in figures, in words, and as a report."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jlpae._cli import printable, say
from jlpae._cli.inputs import cytometry_steps
from jlpae._cli.models import Model
from jlpae._cli.outputs import wrote
from jlpae._files.table import Table, listing
from jlpae._report import verdicts
from jlpae._report.rows import Rows
from jlpae.metrics._judging import MIN_ROWS, has_classes

_SUPERVISED = "These figures are not from held-out rows, and labels shaped the map. See --holdout."
_TOP_FEATURES, _MOST_CLASSES = 5, 200


def evaluate(model: Model, table: Table, *, as_json: bool, by_class: bool) -> None:
    labels = model.labels(table) if has_classes(model.labels(table)) else None
    found = model.estimator.evaluate(table.X, labels)
    if as_json:
        lines = [json.dumps({k: v if math.isfinite(v) else None for k, v in found.items()})]
    else:
        lines = _figure_lines(found, labels, len(table), "rows")
        lines += _class_lines(model, table, labels) if by_class and labels is not None else []
    print("\n".join(map(printable, lines)), flush=True)
    if getattr(model.estimator, "label_weight", 0):
        say(_SUPERVISED if model.was_fitted_on(table) else verdicts.SUPERVISED)


def summarise(model: Model, table: Table) -> None:
    """What a fit says at its end."""
    data, held_out = Rows(model.estimator, table.X), model.record.held_out(len(table))
    judged, kind = (held_out, "held-out") if len(held_out) else (data.all, "training")
    found = verdicts.of_columns(data)
    if len(judged) >= MIN_ROWS:
        labels = data.classes(model.labels(table), judged)
        figures = data.ask("evaluate", judged, labels)
        for line in _figure_lines(figures, labels, len(judged), f"{kind} rows"):
            say(line)
        if getattr(model.estimator, "label_weight", 0) and not len(held_out):
            say(_SUPERVISED)
        by_pca = data.judge_pca(judged, np.delete(data.all, held_out))
        found.append(verdicts.of_decoder(figures, by_pca))
    found += [(True, text) for _, text in verdicts.of_fit(model.estimator)]  # it has warned already
    for is_good, text in found:
        say(text if is_good else f"warning: {text}")


def report(path: Path, model: Model, table: Table, data: Sequence[str], features: bool) -> None:
    title = f"Map of {listing((Path(name).name or '.' for name in data), 4)}"
    steps = cytometry_steps(table.compensated, table.cofactor)
    model.estimator.report(
        table.X,
        table.carried.set_axis(table.carried.index.get_level_values(-1).rename("row in file")),
        features,
        label=table.label or None,
        held_out=model.record.held_out(len(table)) if model.was_fitted_on(table) else None,
        title=f"{title}, after {steps}" if steps else title,
    ).save(path)
    wrote(path, "report", "It holds the rows' feature values." if features else "")


def _figure_lines(found: Mapping[str, Any], labels: Any, n_rows: int, kind: str) -> list[str]:
    used = int(found["n_rows"])
    which = f"all {n_rows:,}" if used == n_rows else f"a seeded sample of {used:,} of {n_rows:,}"
    width = max(16, *map(len, found))
    lines = [f"  {name:<{width}}{value:6.3f}" for name, value in found.items() if name != "n_rows"]
    lines += [verdicts.of_accuracy(found, labels)[1]] if "accuracy" in found else []
    return [f"Quality on {which} {kind} (mrre and reconstruction: lower is better):", *lines]


def _class_lines(model: Model, table: Table, labels: pd.Series) -> list[str]:
    data = Rows(model.estimator, table.X)
    classes = labels.iloc[some := data.affordable(data.all)].astype("string")
    names = classes.value_counts().index[:_MOST_CLASSES]
    # Group 0 holds the rows of no class.
    [[_, *tops]] = data.top_features(some, [names.get_indexer(classes) + 1], _TOP_FEATURES)
    lines = [f"The most raised features of each {labels.name}, by their AUC on {len(some):,} rows:"]
    for name, top in zip(names, tops, strict=True):
        raised = [f"{feature} {auc:.2f}" for feature, auc, *_ in top if auc > 0.5]
        lines.append(f"  {name}: {', '.join(raised) or 'none'}")
    return lines

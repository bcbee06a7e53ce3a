"""What a command writes and prints. Files are checked before any work, and marked as ours."""

import contextlib
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli import printable, say
from jlpae._cli.inputs import Model, cytometry_steps
from jlpae._files.formats import check_output, write
from jlpae._files.sources import list_files
from jlpae._files.table import Result, Table, data_result, listing, map_result
from jlpae._report import verdicts
from jlpae._report.rows import Rows
from jlpae._support.atomic import atomic_path, check_writable
from jlpae._support.errors import InputError
from jlpae.metrics._judging import MIN_ROWS, has_classes

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_TABLES = ("map", "scores", "data")
_HEAD_BYTES = 2**16
# How the files begin that say what they are. Their copies can be replaced too.
_HEADS = {
    "model": rb'(?s:PK.{28}header\.json.{0,64}"format": "jlpae")',
    # A table of the user's may end in z1 and z2 too, but its first row then has other fractions.
    "map": rb"(.*[,\t])?z1[,\t]z2\r?\n[^.\n]*\.\d+[,\t]-?\d+\.\d+\r?\n",
    "scores": rb"(.*[,\t])?score[,\t]novel\r?\n",
    "picture": rb"(?s:\x89PNG.{0,64}Software\0jlpae)",
    "report": rb'(?s:<!doctype html>.{0,512}<meta name="generator" content="jlpae)',
    "export": rb"(?s:\x08.\x12\x05jlpae)",
}
_SECOND, _MICROSECOND = 10**9, 10**3
_OF_TEXT = ("", ".csv", ".tsv", ".gz", ".xlsx", ".parquet")
_MAX_IMAGES, _DPI = 256, 170
_SUPERVISED = "These figures are not from held-out rows, and labels shaped the map. See --holdout."
_TOP_FEATURES, _MOST_CLASSES = 5, 200


def check_outputs(outputs: list[tuple[Path, str]], inputs: Sequence[str | Path]) -> None:
    """Each output comes with its kind. Refuse one that would fail, or cost a file."""
    given = [Path(path) for path in inputs if str(path) != "-"]
    inside = list_files(list({path.resolve() for path in given if path.is_dir()}), lambda _: None)
    taken = {_identity(path): "an input" for path in [*given, *inside]}
    if "-" in inputs:
        with contextlib.suppress(OSError, ValueError):  # there may be no file behind the stream
            taken[os.fstat(sys.stdin.fileno())[1:3]] = "an input"
    for path, kind in outputs:
        kind = "picture" if kind == "data" and path.suffix.lower() in _PICTURES else kind
        if str(path) == "-" and kind in _TABLES:
            continue
        if str(path) == "-":
            raise InputError(f"The {kind} cannot go to standard output. Name a file.")
        if role := taken.get(_identity(path)):
            raise InputError(f"Cannot write {path}: it is also {role}. Choose another name.")
        taken[_identity(path)] = "another output"
        if not _may_replace(path, kind):
            raise InputError(
                f"Cannot write {path}: it exists, and is not known as an earlier output of this "
                f"kind ({kind}). Choose another name, or remove it."
            )
        endings = {"picture": _PICTURES, "report": (".html", ".htm")}.get(kind)
        if endings and path.suffix.lower() not in endings:
            raise InputError(f"Cannot write {path}: a {kind} must end in {', '.join(endings)}.")
        if kind in _TABLES:
            check_output(path, kind)
        check_writable(path)


def _may_replace(path: Path, kind: str) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return True
    with path.open("rb") as file:
        has_head = kind in _HEADS and re.match(_HEADS[kind], file.read(_HEAD_BYTES))
    return bool(has_head) or path.stat().st_mtime_ns % _SECOND == _mark(path, kind)


def wrote(path: Path, kind: str, remark: str = "") -> None:
    """Mark an output as ours, and say that it is there.

    Decoded rows look like the user's own table, and CSV or .npy has no room for a mark. So the mark
    is the fraction of a second in the file's time, which any later edit removes.
    """
    now = time.time_ns()
    with contextlib.suppress(OSError):  # then it will have to be removed by hand
        os.utime(path, ns=(now, now - (now - _mark(path, kind)) % _SECOND))
    say(f"Wrote {path}. {remark}".strip())


def _mark(path: Path, kind: str) -> int:
    """Never 0, which is all that a coarse file system or an archive gives."""
    checksum = zlib.crc32(f"{kind} {path.stat().st_size}".encode())
    return (1 + checksum % (_SECOND // _MICROSECOND - 1)) * _MICROSECOND


def _identity(path: Path) -> object:
    """Its inode and device, or else its name, of whose letter case a disk may take no notice."""
    return path.stat()[1:3] if path.exists() else str(path.resolve()).casefold()


def write_map(
    model: Model, table: Table, path: Path | None, plot: Path | None, *, joined: bool = False
) -> None:
    """The picture has the prior's density or the error ellipses, where there are any."""
    estimator, z = model.estimator, model.estimator.transform(table.X)
    if path:
        _write(path, map_result(z, table.carried))
    if not plot:
        return
    bars: Any = getattr(estimator, "embedding_covariance_", None)
    if joined:
        axes = jlpae.plot.trajectories(z, table.carried.get("file"))
    elif model.is_autoencoder and estimator.prior and z.shape[1] == 2:
        axes = jlpae.plot.prior_density(estimator.latent_log_density, z, model.labels(table))
    elif bars is not None and np.array_equal(z, estimator.embedding_):
        axes = jlpae.plot.uncertainty(z, bars, model.labels(table), kind=estimator.error_bars_)
    else:
        axes = jlpae.plot.embedding(z, model.labels(table))
    write_picture(plot, axes)


def write_transfer(model: Model, known: Table, query: Table, path: Path, plot: Path | None) -> None:
    """The query's map, with the labels that it gets from the `known` rows."""
    labels: Any = model.labels(known)
    found = jlpae.transfer_labels(model.estimator, known.X, labels, query.X)
    more = {f"predicted_{labels.name}": found.labels.astype(str), "confidence": found.confidence}
    _write(path, map_result(found.z, query.carried, **more))
    n_unknown = (found.confidence == 0).sum()
    say(f'{n_unknown:,} of {len(query):,} rows are "unknown". About 5% of ordinary rows would be.')
    if plot:
        from jlpae.plot._maps import query_over_reference

        z = model.estimator.transform(known.X)
        write_picture(plot, query_over_reference(z, labels, found.z, found.labels, ax=None))


def write_scores(path: Path, scores: np.ndarray, cut: float | None, table: Table) -> None:
    columns = pd.DataFrame({"score": scores} | ({} if cut is None else {"novel": scores < cut}))
    _write(path, Result("scores", columns, scores, table.carried))


def write_rows(path: Path, model: Model, rows: Any, beside: Any = None) -> None:
    """Decoded rows as a table or, if they are images, as a picture. An array `beside` is a map."""
    beside = map_result(beside, None).columns if isinstance(beside, np.ndarray) else beside
    has_categories = isinstance(rows, pd.DataFrame)
    if cofactor := model.record.arcsinh:
        numbers = rows.select_dtypes("number").columns if has_categories else slice(None)
        rows = rows.copy()
        rows[numbers] = cofactor * np.sinh(rows[numbers])
    if has_categories and path.suffix.lower() not in _OF_TEXT:
        raise InputError(f"Cannot write {path}: categories need .csv, .tsv, .xlsx or .parquet.")
    if path.suffix.lower() not in _PICTURES:
        names = list(getattr(model.estimator, "feature_names_in_", ()))
        _write(path, data_result(rows, names, beside))
        return
    if rows.ndim == 2:
        raise InputError(f"Cannot draw {path}: the rows are not images. Write .csv or .npy.")
    if len(rows) > _MAX_IMAGES:
        say(f"Drawing the first {_MAX_IMAGES} of {len(rows):,} images. A .npy holds them all.")
    write_picture(path, jlpae.plot.images(rows[:_MAX_IMAGES]))


def write_picture(path: Path, drawn: Any) -> None:
    """`drawn` is a figure, or its axes."""
    with atomic_path(path) as temporary:
        stamp = {"Software": "jlpae"} if path.suffix.lower() == ".png" else None
        drawn.figure.savefig(temporary, dpi=_DPI, metadata=stamp)
    wrote(path, "picture")


def _write(path: Path, result: Result) -> None:
    write(path, result)
    if str(path) != "-":
        wrote(path, result.role)


def evaluate(model: Model, table: Table, *, as_json: bool, by_class: bool) -> None:
    labels = model.labels(table) if has_classes(model.labels(table)) else None
    found = model.estimator.evaluate(table.X, labels)
    if as_json:
        lines = [json.dumps({k: v if np.isfinite(v) else None for k, v in found.items()})]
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
    private = () if features else set(table.categories.values()) - {table.label}
    rows = table.carried.index.get_level_values(-1).rename("row in file")
    model.estimator.report(
        table.X,
        table.carried.drop(columns=list(private)).set_axis(rows),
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

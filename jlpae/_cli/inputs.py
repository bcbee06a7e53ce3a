"""What a command reads: DATA as a table without gaps, and a model with what its fit noted."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli import say
from jlpae._cli.flags import Reading, typed
from jlpae._data import cells, rows
from jlpae._data.inputs import preprocessing_of
from jlpae._data.preprocessing import DEPTH
from jlpae._files.reading import attach, read, settle_missing, to_table
from jlpae._files.table import MAP_KEY, Matrix, Request, Table, listing, unique
from jlpae._files.table.columns import find
from jlpae._geometry.edges import central_row
from jlpae._storage.model_file import damaged
from jlpae._support.errors import InputError
from jlpae._support.thresholds import check_enough, is_rough, thresholds, uncertainty

NOTE = "command_line"
# Part of the file's format, since the thresholds are stored without them.
RATES = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 51)))
_BIASED = "warning: This threshold, from the training rows, flags too many. Pass --calibrate."


def read_data(data: Sequence[str], reading: Reading, **expected: Any) -> Table:
    """`expected` holds the fields of `Request` that a model sets, unless a flag does."""
    fields = expected | typed(reading)
    labels, request = fields.pop("labels", None), Request(**fields, say=say)
    built_in = _built_in(data)
    table = to_table(built_in, data[0], request) if built_in else read(data, request)
    table = attach(table, labels, request) if labels else table
    others = [name for name in table.carried if name not in table.categories]
    batch = _carried_column("batch", others, request)
    unused = [name for name in others if name != batch]
    label = _carried_column("label", list(table.carried), request) or _likely_label(table, unused)
    table = dataclasses.replace(table, batch=batch, label=label)
    table = settle_missing(table, request)
    _describe(table, unused, request)
    return table


def read_map(name: str, reading: Reading, n: int) -> Table:
    """The columns z1 to zn as `transform` writes them, or else the file's own numbers."""
    key, names = MAP_KEY if is_h5ad([name]) else None, [f"z{j + 1}" for j in range(n)]
    return read_data([name], reading, key=key, names=names, names_optional=True, shape=(n,))


def read_graph(name: str, data: Sequence[str]) -> Any:
    is_key = len(data) == 1 and is_h5ad(data) and not Path(name).exists()
    request = Request(key=f"obsp/{name}" if is_key else None, say=say)
    return read(data if is_key else [name], request).values


def find_row(table: Table, spec: str, z: np.ndarray) -> int:
    """The row that a number from 1, or COLUMN=VALUE pairs, stand for. Of several, the middle."""
    if spec.isdecimal():
        if not 1 <= int(spec) <= len(table):
            raise InputError(f"There is no row {spec}: the rows run from 1 to {len(table)}.")
        return int(spec) - 1
    matches, names = np.ones(len(table), bool), list(table.carried)
    for name, _, value in (pair.partition("=") for pair in spec.split(",")):
        if (column := find(name, names)) is None:
            raise InputError(f"{spec!r} must be a number, or COLUMN=VALUE of: {listing(names)}.")
        matches &= (table.carried[column].astype(str) == value).to_numpy(bool)
    if not matches.any():
        raise InputError(f"{spec} matches no row.")
    if matches.sum() > 1:
        say(f"{spec} matches {matches.sum():,} rows. Taking the one at their centre on the map.")
    return central_row(z, matches)


def is_h5ad(data: Sequence[str]) -> bool:
    return all(name.lower().endswith(".h5ad") for name in data)


def cytometry_steps(compensated: bool, cofactor: float) -> str:
    steps = {"compensation for spillover": compensated, f"arcsinh(x / {cofactor:g})": cofactor}
    return " and ".join(filter(steps.get, steps))


def _carried_column(flag: str, names: list[str], request: Request) -> str | None:
    """The one that --label or --batch names, or else that of the fit, if the file has it."""
    asked = getattr(request, flag) or request.hints.get(flag) or ""
    # A position counts in the file, where it gave an unnamed column its name.
    found = find(f"column{asked}" if asked.isdecimal() and asked not in names else asked, names)
    if getattr(request, flag) and not found:
        advice = " For a file of labels, pass --labels." if flag == "label" else ""
        raise InputError(f"--{flag} {asked} must name a carried column: {listing(names)}.{advice}")
    return found


def _likely_label(table: Table, names: list[str]) -> str | None:
    counts = table.carried.nunique()
    few = (name for name in names if 2 <= counts[name] <= min(20, len(table) // 2))
    named = (n for n in names if n.lower() in ("label", "class", "target") and counts[n] > 1)
    return next(few, next(named, None))


def _built_in(data: Sequence[str]) -> Matrix | None:
    """A file or folder of the same name comes first."""
    if list(data) not in (["digits"], ["swiss-roll"]) or Path(data[0]).exists():
        return None
    if data[0] == "digits":
        digits = jlpae.datasets.digits()
        return Matrix(digits.data, carried=pd.DataFrame({"label": digits.labels}))
    roll = jlpae.datasets.swiss_roll(5000, random_state=0)
    return Matrix(roll.data, None, pd.DataFrame(roll.coordinates, columns=["arc_length", "height"]))


def _describe(table: Table, unused: list[str], request: Request) -> None:
    shape = table.values.shape[1:]
    what = f"{shape[0]:,} columns" if len(shape) == 1 else " x ".join(map(str, shape)) + " values"
    names = f": {listing(table.names, 16)}" if table.names else ""
    say(f"Using {len(table):,} rows of {what}{names}.")
    if request.names and not table.names:
        say("The columns have no names, so they are taken in the model's order.")
    if table.categories:
        say(f"Using as categories: {listing(table.categories, 16)}.")
    if table.batch:
        say(f"Taking the batches from {table.batch}.")
    if unused:
        say(f"Carried along, and not used: {listing(unused, 16)}.")
    if steps := cytometry_steps(table.compensated, table.cofactor):
        say(f"The events get {steps}. See --no-compensate, and --arcsinh (0 leaves it out).")


class Record(NamedTuple):
    """A model that was fitted in Python has the defaults."""

    key: str = ""  # the matrix of an .h5ad file
    label: str = ""
    fingerprint: str = ""  # of all rows given to the fit
    seed: int = 0
    n_held_out: int = 0
    n_scored: int = 0  # held-out rows; for an LL-LVM, each training row without itself
    thresholds: tuple[float, ...] = ()  # their scores at each of RATES
    columns: tuple[str, ...] = ()  # these two flags, if the columns had no names to go by
    exclude: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # in the label column, so that later pictures keep their colours
    hints: Mapping[str, Any] = {}  # flags that hold for a later file only if they suit it
    compensate: bool = False
    arcsinh: float = 0.0

    def held_out(self, n_rows: int) -> np.ndarray:
        """Which rows of the fit's data were kept out of training."""
        # NumPy promises to keep this generator's stream, and the model file relies on it.
        return np.sort(np.random.RandomState(self.seed).permutation(n_rows)[: self.n_held_out])


class Model(NamedTuple):
    estimator: Any
    record: Record

    @property
    def is_autoencoder(self) -> bool:
        return type(self.estimator).__name__ == "LPAE"

    def read(self, data: Sequence[str], reading: Reading, *, adapts: bool = False) -> Table:
        """Read as the fit did, except where a flag is typed."""
        record, estimator = self.record, self.estimator
        again: dict[str, Any] = {"key": record.key} if is_h5ad(data) and not reading.key else {}
        if not (reading.columns or reading.exclude):
            again |= {"columns": record.columns, "exclude": record.exclude}
        for name in filter(again.get, again):
            say(f"Using --{name} {','.join(np.ravel(again[name]))}, as in the fit.")
        levels = getattr(estimator, "categories_", {})
        order = tuple(getattr(estimator, "feature_names_in_", ()))
        numeric = tuple(name for name in order if name not in levels)
        batches = getattr(preprocessing_of(estimator), "batches", None)
        if reading.batch and not (batches or adapts):
            raise InputError("The model has no batches. An LPAE learns them by transform --adapt.")
        table = read_data(
            data,
            reading,
            means=estimator.mean_,
            depth=DEPTH if getattr(estimator, "normalize_counts_", False) else None,
            names=numeric,
            categories=list(levels),
            ids=estimator.notes_.get(cells.NOTE, {}),
            shape=(len(numeric),) if levels else tuple(estimator.input_shape_),
            hints={**record.hints, "label": record.label, "batch": batches and batches.column},
            compensate=record.compensate,
            arcsinh=record.arcsinh,
            **again,
        )
        if len(table.categories) != len(levels):
            raise InputError(f"The model's columns of categories are: {listing(levels)}.")
        # The file may spell them otherwise, and a typed flag may list them in another order.
        own = list(table.categories)
        found = {name: find(name, own) or other for name, other in zip(levels, own, strict=True)}
        return dataclasses.replace(table, categories=found, order=order)

    def adapt(self, data: Sequence[str], reading: Reading) -> Table:
        """Read rows, and learn their new batches. Rows with no such column are one."""
        table, known = self.read(data, reading, adapts=True), self.estimator.batches_
        table = dataclasses.replace(table, one_batch=unique([*known, "DATA"])[-1])
        learnt = self.estimator.adapt(table.X).batches_[len(known) :]
        say(f"Adapted to the batches: {listing(learnt)}. The model file stays as it is.")
        return table

    def threshold(self, rate: float, calibrate: str | None, reading: Reading) -> float | None:
        """The score under which rows are novel, if there are ordinary rows to set it by."""
        record, scores = self.record, getattr(self.estimator, "held_out_scores_", np.empty(0))
        if calibrate:
            ordinary = self.read([calibrate], reading._replace(label=None, labels=None))
            if self.was_fitted_on(ordinary):
                say(f"The model was fitted on {calibrate}, so its own threshold is used instead.")
            else:
                record, scores = Record(), self.estimator.score_samples(ordinary.X)
        # The estimator's scores come first: it keeps a row's replicates out of training with it.
        is_enough = len(scores) and not is_rough(len(scores), rate)
        is_recorded = record.thresholds and record.n_scored > len(scores) and not is_enough
        if not (n_rows := record.n_scored if is_recorded else len(scores)):
            return None
        check_enough(n_rows, rate, "Pass more with --calibrate, or a larger --false-alarm-rate.")
        is_biased = is_recorded and self.is_autoencoder and not record.n_held_out  # release 0.1
        say(_BIASED if is_biased else uncertainty(n_rows, rate))
        if is_recorded:
            return float(np.interp(rate, RATES, record.thresholds))
        return thresholds(scores, [rate])[0]

    def labels(self, table: Table) -> pd.Series | None:
        """The column that colours pictures. The fit's own keeps all the fit's classes."""
        if table.label != self.record.label or not self.record.classes:
            return table.carried[table.label] if table.label else None
        texts = table.carried[table.label].astype(object).map(str, na_action="ignore")
        return texts.astype(pd.CategoricalDtype(sorted({*self.record.classes, *texts.dropna()})))

    def was_fitted_on(self, table: Table) -> bool:
        return self.record.fingerprint == rows.glimpse(table.values)


def load(path: Path, needed_for: str | None = None) -> Model:
    """`needed_for` names a command or flag that takes only an auto-encoder."""
    estimator, defaults = jlpae.load(path), Record._field_defaults.items()
    try:
        stored = estimator.notes_.get(NOTE, {})
        record = Record(*(type(default)(stored.get(name, default)) for name, default in defaults))
        if np.array(record.thresholds, float).shape not in [(0,), (len(RATES),)]:
            raise InputError("it has the wrong number of thresholds")
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"its {NOTE} entry cannot be read ({error})") from error
    model = Model(estimator, record)
    if needed_for and not model.is_autoencoder:
        raise InputError(f"{needed_for} needs an auto-encoder. Fit one with --method lpae.")
    return model

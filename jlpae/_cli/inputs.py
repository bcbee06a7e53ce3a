"""From DATA and the reading flags to a table without gaps, and what a fit is given beside it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jlpae import datasets
from jlpae._cli import say
from jlpae._cli.flags import Reading, typed
from jlpae._files.reading import attach, read, settle_missing, to_table
from jlpae._files.table import Matrix, Request, Table, listing
from jlpae._files.table.columns import find
from jlpae._files.table.results import MAP_KEY
from jlpae._geometry.paths import central_row
from jlpae._support.errors import InputError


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
        digits = datasets.digits()
        return Matrix(digits.data, carried=pd.DataFrame({"label": digits.labels}))
    roll = datasets.swiss_roll(5000, random_state=0)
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

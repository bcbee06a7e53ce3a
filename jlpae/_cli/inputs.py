"""From DATA and the reading flags to a table without gaps, and what a fit is given beside it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jlpae import datasets
from jlpae._cli.flags import Reading, typed
from jlpae._cli.messages import cytometry_steps, only_our_warnings, say
from jlpae._files.attaching import attach
from jlpae._files.formats import read_file
from jlpae._files.reading import read, to_table
from jlpae._files.table import Matrix, Request, Table, listing
from jlpae._files.table.missing import settle_missing
from jlpae._files.table.names import find
from jlpae._files.table.results import MAP_KEY, latent_names
from jlpae._support.errors import InputError

_MAX_NOTES = 8


@only_our_warnings()
def read_data(
    data: Sequence[str],
    reading: Reading,
    means: np.ndarray | None = None,
    depth: float | None = None,
    **expected: Any,
) -> Table:
    """`expected` holds the fields of `Request` that a model sets, unless a flag does."""
    notes: list[str] = []
    fields = expected | typed(reading)
    policy, labels = fields.pop("missing", "error"), fields.pop("labels", None)
    allow_absent = policy == "mean" and means is not None
    request = Request(**fields, allow_absent=allow_absent, say=notes.append)
    try:
        built_in = _built_in(data)
        table = to_table(built_in, data[0], request) if built_in else read(data, request)
        table = attach(table, labels, request) if labels else table
    finally:  # a guess may explain an error
        for note in notes[:_MAX_NOTES]:
            say(note)
        if len(notes) > _MAX_NOTES:
            say(f"... and {len(notes) - _MAX_NOTES} more notes like these.")
    table = dataclasses.replace(table, batch=_choose_batch(table, request))
    table = dataclasses.replace(table, label=_choose_label(table, request))
    table = settle_missing(table, policy, say, means, depth)
    _describe(table, request)
    return table


def expect_map(name: str, n_components: int) -> dict[str, Any]:
    """The columns z1, z2, ... as `transform` writes them, or else the file's own numbers."""
    key, names = MAP_KEY if is_h5ad([name]) else None, latent_names(n_components)
    return {"key": key, "names": names, "names_optional": True, "shape": (n_components,)}


@only_our_warnings()
def read_start(name: str, n_rows: int, n_components: int) -> np.ndarray:
    z = np.asarray(read([name], Request(**expect_map(name, n_components), say=say)).values)
    if len(z) != n_rows:
        raise InputError(f"--init {name} has {len(z):,} rows, but the data has {n_rows:,}.")
    return z


@only_our_warnings()
def read_graph(name: str, data: Sequence[str], n_rows: int) -> Any:
    if len(data) == 1 and is_h5ad(data) and not Path(name).exists():
        graph = read_file(Path(data[0]), Request(key=name), "read_pairs")
    else:
        graph = read([name], Request(say=say)).values
    if graph.shape != (n_rows, n_rows):
        raise InputError(
            f"--distances {name} has shape {graph.shape}, for {n_rows:,} rows of data."
        )
    return graph


def is_h5ad(data: Sequence[str]) -> bool:
    return all(name.lower().endswith(".h5ad") for name in data)


def _find_carried(asked: str, names: list[str]) -> str | None:
    """A position counts in the file, where it gave an unnamed column its name."""
    return find(f"column{asked}" if asked.isdecimal() and asked not in names else asked, names)


def _choose_batch(table: Table, request: Request) -> str | None:
    """The column asked for, or that of the model if the file has it."""
    names, asked = list(table.carried), request.batch or request.hints.get("batch")
    found = _find_carried(asked, names) if asked else None
    if request.batch and (not found or found in table.categories):
        others = listing(name for name in names if name not in table.categories)
        raise InputError(f"--batch {asked} must name a carried column: {others}.")
    return found


def _choose_label(table: Table, request: Request) -> str | None:
    """The column asked for, that of the fit, or else one that looks like classes."""
    names, asked = list(table.carried), request.label
    if asked is not None:
        if found := _find_carried(asked, names):
            return found
        raise InputError(
            f"--label {asked} must name a carried column: {listing(names)}. For a file of labels, "
            "pass --labels."
        )
    if request.hints.get("label") in names:
        return request.hints["label"]
    counts, names = table.carried.nunique(), _unused(table)
    few = (name for name in names if 2 <= counts[name] <= min(20, len(table) // 2))
    named = (n for n in names if n.lower() in ("label", "class", "target") and counts[n] > 1)
    return next(few, next(named, None))


def _unused(table: Table) -> list[str]:
    return [name for name in table.carried if name not in (table.batch, *table.categories)]


def _built_in(data: Sequence[str]) -> Matrix | None:
    """A file or folder of the same name comes first."""
    if list(data) not in (["digits"], ["swiss-roll"]) or Path(data[0]).exists():
        return None
    if data[0] == "digits":
        digits = datasets.digits()
        return Matrix(digits.data, carried=pd.DataFrame({"label": digits.labels}))
    roll = datasets.swiss_roll(5000, random_state=0)
    return Matrix(roll.data, None, pd.DataFrame(roll.coordinates, columns=["arc_length", "height"]))


def _describe(table: Table, request: Request) -> None:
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
    if unused := _unused(table):
        say(f"Carried along, and not used: {listing(unused, 16)}.")
    if steps := cytometry_steps(table.compensated, table.cofactor):
        say(f"The events get {steps}. See --no-compensate, and --arcsinh (0 leaves it out).")

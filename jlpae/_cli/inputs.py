"""From DATA and the reading flags to a table without gaps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jlpae import datasets
from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._files.attaching import attach
from jlpae._files.columns import table_from_matrix
from jlpae._files.missing import settle_missing
from jlpae._files.names import find
from jlpae._files.reading import conform, read
from jlpae._files.table import Request, Table, listing
from jlpae._geometry.paths import central_row
from jlpae._support.errors import InputError

_MAX_NOTES = 8


def read_data(
    data: Sequence[str],
    reading: Reading,
    *,
    means: np.ndarray | None = None,
    depth: float | None = None,
    **expected: Any,
) -> Table:
    """`expected` holds the fields of `Request` that say what a model needs."""
    notes: list[str] = []
    flags = {name: value for name, value in reading._asdict().items() if value is not None}
    policy = flags.pop("missing")
    allow_absent = policy == "mean" and means is not None
    request = Request(**flags, **expected, allow_absent=allow_absent, say=notes.append)
    try:
        table = _built_in(data[0], request) if _is_built_in(data) else read(data, request)
    finally:  # a guess may explain an error
        for note in notes[:_MAX_NOTES]:
            say(note)
        if len(notes) > _MAX_NOTES:
            say(f"... and {len(notes) - _MAX_NOTES} more notes like these.")
    if reading.label is not None:
        choose_label(table, reading.label)
    table = settle_missing(table, policy, means=means, depth=depth, say=say)
    _describe(table, request)
    return table


def choose_label(table: Table, asked: str | None, remembered: str | None = None) -> str | None:
    """The column that colours pictures: the one asked for, or else one that looks like classes."""
    names = list(table.carried)
    if asked is not None:
        # A position counts in the file, where it gave an unnamed column its name.
        is_position = asked.isdecimal() and asked not in names
        if (found := find(f"column{asked}" if is_position else asked, names)) is None:
            choices = listing(names) or "there are none"
            raise InputError(f"--label {asked} must name a carried column: {choices}.")
        return found
    if remembered in names:
        return remembered
    counts = {name: table.carried[name].nunique() for name in names}
    few = range(2, min(20, len(table) // 2) + 1)
    named = (n for n in names if n.lower() in ("label", "class", "target") and counts[n] > 1)
    return next((name for name in names if counts[name] in few), next(named, None))


def find_row(table: Table, spec: str, z: np.ndarray) -> int:
    """The row that a number from 1, or COLUMN=VALUE pairs, stand for. Of several, the middle."""
    if spec.isdecimal():
        if not 1 <= int(spec) <= len(table):
            raise InputError(f"There is no row {spec}: the rows run from 1 to {len(table)}.")
        return int(spec) - 1
    matches = np.ones(len(table), bool)
    for pair in spec.split(","):
        name, equals, value = pair.partition("=")
        if not equals or (column := find(name, list(table.carried))) is None:
            raise InputError(
                f"{spec!r} must be a row's number, or COLUMN=VALUE with a carried column "
                f"({listing(table.carried) or 'there are none'})."
            )
        matches &= (table.carried[column].astype(str) == value).to_numpy(bool)
    if not matches.any():
        raise InputError(f"{spec} matches no row.")
    if matches.sum() > 1:
        say(f"{spec} matches {matches.sum():,} rows. Taking the one at their centre on the map.")
    return central_row(z, matches)


def _is_built_in(data: Sequence[str]) -> bool:
    """A file or folder of the same name comes first."""
    return list(data) in (["digits"], ["swiss-roll"]) and not Path(data[0]).exists()


def _built_in(name: str, request: Request) -> Table:
    if name == "digits":
        dataset = datasets.digits()
        carried = pd.DataFrame({"label": dataset.labels})
    else:
        dataset = datasets.swiss_roll(5000, random_state=0)
        carried = pd.DataFrame(dataset.coordinates, columns=["arc_length", "height"])
    if request.transpose:
        raise InputError(f"--transpose does not apply to {name}.")
    table = conform(table_from_matrix(dataset.data, name, request, carried=carried), request)
    return attach(table, request.labels, request) if request.labels else table


def _describe(table: Table, request: Request) -> None:
    shape = table.values.shape[1:]
    what = f"{shape[0]:,} columns" if len(shape) == 1 else " x ".join(map(str, shape)) + " values"
    names = f": {listing(table.names, 16)}" if table.names else ""
    say(f"Using {len(table):,} rows of {what}{names}.")
    if request.names and not table.names:
        say("The columns have no names, so they are taken in the model's order.")
    if len(table.carried.columns):
        say(f"Carried along, and not used: {listing(table.carried, 16)}.")

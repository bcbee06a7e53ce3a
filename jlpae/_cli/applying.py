"""Carrying labels over from a reference, and decoding a path between two rows."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jlpae
from jlpae._cli import outputs
from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._files.table import Table, listing
from jlpae._files.table.names import find, unique
from jlpae._files.table.results import map_result
from jlpae._geometry.paths import NoPathError, central_row
from jlpae._support.errors import InputError


def read_query(model: Model, data: Sequence[str], reading: Reading, adapts: bool) -> Table:
    """If it `adapts`, the model learns their new batches. Rows with no such column are one."""
    table = model.read(data, reading, adapts=adapts)
    if not adapts:
        return table
    known = model.estimator.batches_
    if not table.batch:
        table = dataclasses.replace(table, one_batch=unique([*known, "DATA"])[-1])
    learnt = model.estimator.adapt(table.X).batches_[len(known) :]
    say(f"Adapted to the batches: {listing(learnt)}. The model file stays as it is.")
    return table


def transfer(
    model: Model,
    data: Sequence[str],
    reference: str,
    reading: Reading,
    output: Path,
    plot: Path | None,
    adapts: bool,
) -> None:
    """--label and --labels are the reference's."""
    known = model.read([reference], reading._replace(batch=None))
    if (labels := model.labels(known)) is None:
        raise InputError(f"Name the column of {reference} that holds the labels, with --label.")
    query = read_query(model, data, reading._replace(label=None, labels=None), adapts)
    found = jlpae.transfer_labels(model.estimator, known.X, labels, query.X)
    result = map_result(found.z, query.carried)
    result.columns[f"predicted_{labels.name}"] = found.labels.astype(str)
    result.columns["confidence"] = found.confidence
    outputs.write_result(output, result)
    n_unknown = (found.confidence == 0).sum()
    say(f'{n_unknown:,} of {len(query):,} rows are "unknown". About 5% of ordinary rows would be.')
    if plot:
        from jlpae.plot._maps import query_over_reference

        z = model.estimator.transform(known.X)
        outputs.draw(plot, query_over_reference, z, labels, found.z, found.labels)


def interpolate(
    model: Model, table: Table, ends: Sequence[str], output: Path, plot: Path | None, **how: Any
) -> None:
    z = model.estimator.transform(table.X)
    rows = [_find_row(table, spec, z) for spec in ends]
    try:
        found = model.estimator.interpolate(table.X, *rows, **how)
    except NoPathError:
        raise NoPathError(*(f"row {spec}" if spec.isdecimal() else spec for spec in ends)) from None
    if not how["straight"]:
        say(f"The path runs through {len(found.path):,} rows.")
    outputs.write_rows(output, model, found.rows, map_result(found.latents, table.carried).columns)
    if plot:
        outputs.draw(plot, jlpae.plot.path, z, found.latents, model.labels(table))


def _find_row(table: Table, spec: str, z: np.ndarray) -> int:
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
                f"({listing(table.carried)})."
            )
        matches &= (table.carried[column].astype(str) == value).to_numpy(bool)
    if not matches.any():
        raise InputError(f"{spec} matches no row.")
    if matches.sum() > 1:
        say(f"{spec} matches {matches.sum():,} rows. Taking the one at their centre on the map.")
    return central_row(z, matches)

"""The commands that apply a model: transform, decode, sample, interpolate and export."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import jlpae
from jlpae._cli import outputs
from jlpae._cli.flags import Reading
from jlpae._cli.inputs import find_row, read_data
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._cli.replacing import check_outputs, wrote
from jlpae._files.h5ad import MAP_KEY
from jlpae._files.writing import check_output, latent_names, map_result
from jlpae._geometry.paths import NoPathError
from jlpae._support.errors import InputError


def transform(
    path: Path,
    data: Sequence[str],
    reading: Reading,
    output: Path,
    plot: Path | None,
    reference: str | None,
    *,
    joined: bool,
) -> None:
    check_outputs([(output, "map"), (plot, "picture")], [path, *data, reference, reading.labels])
    check_output(output)
    if plot:
        outputs.check_picture(plot)
    if joined and (reference or not plot):
        raise InputError("--trajectories needs --plot, and does not go with --reference.")
    model = Model.load(path)
    if reference:
        _transfer(model, data, reference, reading, output, plot)
        return
    table = model.read(data, reading)
    z = model.estimator.transform(table.values)
    outputs.write_result(output, map_result(z, table.carried))
    if plot and joined:
        with outputs.picture(plot, z) as ax:
            jlpae.plot.trajectories(z, table.carried.get("file"), ax=ax)
    elif plot:
        outputs.draw_map(plot, model, z, model.labels(table, reading.label))


def _transfer(
    model: Model,
    data: Sequence[str],
    reference: str,
    reading: Reading,
    output: Path,
    plot: Path | None,
) -> None:
    """--label and --labels are the reference's."""
    known = model.read([reference], reading)
    if (labels := model.labels(known, reading.label)) is None:
        raise InputError(f"Name the column of {reference} that holds the labels, with --label.")
    query = model.read(data, reading._replace(label=None, labels=None))
    found = jlpae.transfer_labels(model.estimator, known.values, labels, query.values)
    result = map_result(found.z, query.carried)
    added = {f"predicted_{labels.name}": found.labels.astype(str), "confidence": found.confidence}
    outputs.write_result(output, result._replace(columns=result.columns.assign(**added)))
    n_unknown = (found.confidence == 0).sum()
    say(f'{n_unknown:,} of {len(query):,} rows are "unknown". About 5% of ordinary rows would be.')
    if plot:
        from jlpae.plot._maps import query_over_reference

        z = model.estimator.transform(known.values)
        with outputs.picture(plot, z) as ax:
            query_over_reference(z, labels, found.z, found.labels, ax=ax)


def decode(path: Path, latents: str, reading: Reading, output: Path) -> None:
    model = _load_for_rows(path, [latents, reading.labels], output)
    n = model.estimator.n_components
    *names, one_more = latent_names(n + 1)
    if latents.lower().endswith(".h5ad"):
        reading = reading._replace(key=reading.key or MAP_KEY)
    table = read_data([latents], reading, names=names, shape=(n,), names_optional=True)
    if one_more in table.carried and not reading.columns:
        raise InputError(f"{latents} has a column {one_more}, but the map has {n} dimensions.")
    rows = model.estimator.inverse_transform(table.values)
    outputs.write_rows(output, model, rows, table.carried)


def sample(path: Path, n: int, seed: int, output: Path) -> None:
    model = _load_for_rows(path, [], output)
    if model.is_autoencoder and model.estimator.prior is None:
        raise InputError(f"{path} has no prior to draw from. Fit it with --prior realnvp.")
    rows = model.estimator.sample(n, random_state=seed)
    outputs.write_rows(output, model, rows, pd.DataFrame(index=range(n)))


def interpolate(
    path: Path,
    data: Sequence[str],
    reading: Reading,
    output: Path,
    plot: Path | None,
    ends: tuple[str, str],
    options: Mapping[str, Any],
) -> None:
    model = _load_for_rows(path, [*data, reading.labels], output, plot)
    model.require_autoencoder("interpolate")
    if plot:
        outputs.check_picture(plot)
    table = model.read(data, reading)
    z = model.estimator.transform(table.values)
    start, end = (find_row(table, spec, z) for spec in ends)
    try:
        found = model.estimator.interpolate(table.values, start, end, **options)
    except NoPathError:
        raise NoPathError(*(f"row {spec}" if spec.isdecimal() else spec for spec in ends)) from None
    if not options["straight"]:
        say(f"The path runs through {len(found.path):,} rows.")
    places = pd.DataFrame(found.latents, columns=latent_names(found.latents.shape[1]))
    outputs.write_rows(output, model, found.rows, places)
    if plot:
        with outputs.picture(plot, z) as ax:
            jlpae.plot.path(z, found.latents, model.labels(table, reading.label), ax=ax)


def export(path: Path, output: Path) -> None:
    from jlpae._export import decoder_path

    check_outputs([(output, "export"), (decoder_path(output), "export")], [path])
    model = Model.load(path)
    model.require_autoencoder("export")
    for written, error in model.estimator.export(output).items():
        wrote(written, "export", f"It matches the model to {error:.0e} of the output's size.")


def _load_for_rows(
    path: Path, data: Sequence[str | Path | None], output: Path, plot: Path | None = None
) -> Model:
    check_outputs([(output, outputs.kind_of_rows(output)), (plot, "picture")], [path, *data])
    model = Model.load(path)
    outputs.check_rows(output, model)
    return model

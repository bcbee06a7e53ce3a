"""The commands that apply a model: transform, decode, sample, interpolate and export."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jlpae._cli import outputs
from jlpae._cli.flags import Reading
from jlpae._cli.inputs import choose_label, find_row, read_data
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._files.h5ad import MAP_KEY
from jlpae._files.writing import check_output, latent_names, map_result
from jlpae._support.errors import InputError


def transform(
    path: Path, data: Sequence[str], reading: Reading, output: Path, plot: Path | None
) -> None:
    outputs.check_apart([output, plot], [path, *data])
    check_output(output)
    if plot:
        outputs.check_picture(plot)
    model = Model.load(path)
    table = model.read(data, reading)
    z = model.estimator.transform(table.values)
    outputs.write_result(output, map_result(z, table.carried))
    if plot:
        label = choose_label(table, reading.label, model.record.label)
        outputs.draw_map(plot, model, z, table.carried.get(label))


def decode(path: Path, latents: str, reading: Reading, output: Path) -> None:
    model = _load_for_rows(path, [latents], output)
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
    *,
    ends: tuple[str, str],
    n: int,
    straight: bool,
) -> None:
    model = _load_for_rows(path, data, output)
    model.require_autoencoder("interpolate")
    table = model.read(data, reading)
    start, end = (find_row(table, spec) for spec in ends)
    found = model.estimator.interpolate(table.values, start, end, n_points=n, straight=straight)
    if not straight:
        say(f"The path runs through {len(found.path):,} rows.")
    places = pd.DataFrame(found.latents, columns=latent_names(found.latents.shape[1]))
    outputs.write_rows(output, model, found.rows, places)


def export(path: Path, output: Path) -> None:
    from jlpae._export import decoder_path

    outputs.check_apart([output, decoder_path(output)], [path])
    model = Model.load(path)
    model.require_autoencoder("export")
    for written, error in model.estimator.export(output).items():
        say(f"Wrote {written}. It matches the model to {error:.0e} of the output's size.")


def _load_for_rows(path: Path, data: Sequence[str], output: Path) -> Model:
    outputs.check_apart([output], [path, *data])
    model = Model.load(path)
    outputs.check_rows(output, model)
    return model

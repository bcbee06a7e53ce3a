"""Checking outputs before any work is done, and writing maps, pictures and decoded rows."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli.messages import only_our_warnings, say
from jlpae._cli.models import Model
from jlpae._cli.replacing import check_replacing, wrote
from jlpae._files.formats import check_output, write
from jlpae._files.table import Table
from jlpae._files.table.results import Result, data_result, map_result
from jlpae._support.atomic import atomic_path, check_writable
from jlpae._support.errors import InputError

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_TABLES = ("map", "scores", "data")
_OF_TEXT = ("", ".csv", ".tsv", ".gz", ".xlsx", ".parquet")
_MAX_IMAGES = 256


def check_outputs(outputs: Sequence[tuple[Path, str]], inputs: Sequence[str | Path]) -> None:
    """Each output comes with its kind. Decoded rows may go to a picture."""
    files = [
        (path, "picture" if kind == "data" and path.suffix.lower() in _PICTURES else kind)
        for path, kind in outputs
        if str(path) != "-" or kind not in _TABLES
    ]
    check_replacing(files, inputs)
    for path, kind in files:
        if str(path) == "-":
            raise InputError(f"The {kind} cannot go to standard output. Name a file.")
        if kind == "picture" and path.suffix.lower() not in _PICTURES:
            raise InputError(
                f"Cannot draw {path}: its ending must be one of {', '.join(_PICTURES)}."
            )
        if kind in _TABLES:
            check_output(path, kind)
        if kind == "report":
            from jlpae._report.page import check_report

            check_report(path)
        check_writable(path)


@only_our_warnings()
def write_result(path: Path, result: Result) -> None:
    write(path, result)
    if str(path) != "-":
        wrote(path, result.role)


def write_map(
    model: Model, table: Table, path: Path | None, plot: Path | None, *, joined: bool = False
) -> None:
    """The picture has the prior's density or the error ellipses, where there are any."""
    estimator, z = model.estimator, model.estimator.transform(table.X)
    if path:
        write_result(path, map_result(z, table.carried))
    if not plot:
        return
    bars: Any = getattr(estimator, "embedding_covariance_", None)
    if joined:
        draw(plot, jlpae.plot.trajectories, z, table.carried.get("file"))
    elif model.is_autoencoder and estimator.prior and z.shape[1] == 2:
        density = functools.partial(jlpae.plot.prior_density, estimator.latent_log_density)
        draw(plot, density, z, model.labels(table))
    elif bars is not None and np.array_equal(z, estimator.embedding_):
        ellipses = functools.partial(jlpae.plot.uncertainty, kind=estimator.error_bars_)
        draw(plot, ellipses, z, bars, model.labels(table), flat=True)
    else:
        draw(plot, jlpae.plot.embedding, z, model.labels(table))


def write_rows(path: Path, model: Model, rows: Any, beside: pd.DataFrame | None = None) -> None:
    """Write decoded rows as a table or, if they are images, as a picture."""
    carried = pd.DataFrame(index=range(len(rows))) if beside is None else beside
    table = rows if isinstance(rows, pd.DataFrame) else None
    rows = rows if table is None else table.select_dtypes("number").to_numpy()
    if cofactor := model.record.arcsinh:
        rows = cofactor * np.sinh(rows)
    if table is not None:
        if path.suffix.lower() not in _OF_TEXT:
            raise InputError(f"Cannot write {path}: categories need .csv, .tsv, .xlsx or .parquet.")
        table[table.select_dtypes("number").columns] = rows
        write_result(path, Result("data", table, rows, carried))
        return
    if path.suffix.lower() not in _PICTURES:
        write_result(path, data_result(rows, model.names, carried))
        return
    from jlpae.plot._images import is_image_shape

    if not is_image_shape(rows.shape[1:]):
        raise InputError(
            f"Cannot draw {path}: the model's rows are not images. Write .csv or .npy."
        )
    if len(rows) > _MAX_IMAGES:
        say(f"Drawing the first {_MAX_IMAGES} of {len(rows):,} images. A .npy file holds them all.")
    _save(path, lambda figure: jlpae.plot.images(rows[:_MAX_IMAGES], figure=figure))


def draw(
    path: Path, plot_fn: Callable[..., Any], z: np.ndarray, *rest: Any, flat: bool = False
) -> None:
    projection = "3d" if z.shape[1] == 3 and not flat else None
    _save(path, lambda figure: plot_fn(z, *rest, ax=figure.add_subplot(projection=projection)))


def _save(path: Path, draw_fn: Callable[[Any], object]) -> None:
    from matplotlib.figure import Figure  # slow to load, and most commands draw nothing

    draw_fn(figure := Figure((8, 6), layout="constrained"))
    with atomic_path(path) as temporary:
        stamp = {"Software": "jlpae"} if path.suffix.lower() == ".png" else None
        figure.savefig(temporary, dpi=150, metadata=stamp)
    wrote(path, "picture")

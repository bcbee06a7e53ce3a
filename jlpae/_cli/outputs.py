"""Checking outputs before any work is done, and writing pictures and decoded rows."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._files.cell_ranger import lists_beside
from jlpae._files.reading import list_files
from jlpae._files.writing import Result, check_output, data_result, write
from jlpae._support.atomic import atomic_path, check_writable
from jlpae._support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MAX_IMAGES = 256


def check_apart(outputs: Iterable[Path | None], inputs: Sequence[str | Path | None]) -> None:
    """Refuse an output that would replace an input, or another output."""
    given = [Path(path) for path in inputs if path and str(path) != "-"]
    inside = list_files(
        list({path.resolve() for path in given if path.is_dir()}), lambda note: None
    )
    lists = [file for path in [*given, *inside] for file in lists_beside(path)]
    taken = {path.resolve(): "an input" for path in [*given, *inside, *lists]}
    for path in outputs:
        if path is not None and str(path) != "-":
            is_piped_in = "-" in inputs and _is_standard_input(path)
            if role := "an input" if is_piped_in else taken.get(path.resolve()):
                raise InputError(f"Cannot write {path}: it is also {role}. Choose another name.")
            taken[path.resolve()] = "another output"


def _is_standard_input(path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    except (OSError, ValueError):  # there is no such file yet, or no file behind the stream
        return False


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot draw {path}: its ending must be one of {', '.join(_PICTURES)}.")
    check_writable(path)


def check_rows(path: Path, model: Model) -> None:
    """Check an output for `write_rows`."""
    if path.suffix.lower() not in _PICTURES:
        check_output(path, model.names)
        return
    from jlpae.plot._images import is_image_shape

    if is_image_shape(model.shape):
        check_picture(path)
    else:
        raise InputError(
            f"Cannot draw {path}: the model's rows are not images. Write .csv or .npy."
        )


def write_result(path: Path, result: Result) -> None:
    write(path, result)
    if str(path) != "-":
        say(f"Wrote {path}.")


def write_rows(path: Path, model: Model, rows: np.ndarray, carried: pd.DataFrame) -> None:
    """Write decoded rows as a table or, if they are images, as a picture."""
    if path.suffix.lower() not in _PICTURES:
        write_result(path, data_result(rows, model.names, carried))
        return
    if len(rows) > _MAX_IMAGES:
        say(f"Drawing the first {_MAX_IMAGES} of {len(rows):,} images. A .npy file holds them all.")
    _save(path, jlpae.plot.images(rows[:_MAX_IMAGES], figure=_figure()))


def draw_map(path: Path, model: Model, z: np.ndarray, labels: pd.Series | None) -> None:
    """Draw the map, with the prior's density or the error ellipses where there are any."""
    estimator = model.estimator
    is_own_map = not model.is_autoencoder and np.array_equal(z, estimator.embedding_)
    with picture(path, z[:, :2] if is_own_map else z) as ax:
        if model.is_autoencoder and estimator.prior and z.shape[1] == 2:
            jlpae.plot.prior_density(estimator.latent_log_density, z, labels, ax=ax)
        elif is_own_map:
            bars = estimator.embedding_covariance_
            jlpae.plot.uncertainty(z, bars, labels, kind=estimator.error_bars_, ax=ax)
        else:
            jlpae.plot.embedding(z, labels, ax=ax)


@contextlib.contextmanager
def picture(path: Path, z: np.ndarray) -> Iterator["Axes"]:
    """Axes for the map `z`, which are saved at the end."""
    figure = _figure()
    yield figure.add_subplot(projection="3d" if z.shape[1] == 3 else None)
    _save(path, figure)


def _figure() -> "Figure":
    from matplotlib.figure import Figure  # slow to load, and most commands draw nothing

    return Figure((8, 6), layout="constrained")


def _save(path: Path, figure: "Figure") -> None:
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=150)
    say(f"Wrote {path}.")

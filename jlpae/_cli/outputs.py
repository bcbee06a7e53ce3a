"""Checking outputs before any work is done, and writing pictures and decoded rows."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._cli.replacing import Kind, wrote
from jlpae._files.writing import Result, check_output, data_result, write
from jlpae._support.atomic import atomic_path, check_writable
from jlpae._support.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
_MAX_IMAGES = 256


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot draw {path}: its ending must be one of {', '.join(_PICTURES)}.")
    check_writable(path)


def kind_of_rows(path: Path) -> Kind:
    return "picture" if path.suffix.lower() in _PICTURES else "data"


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
        wrote(path, result.role)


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
    bars: Any = getattr(estimator, "embedding_covariance_", None)
    has_bars = bars is not None and np.array_equal(z, estimator.embedding_)
    with picture(path, z[:, :2] if has_bars else z) as ax:
        if model.is_autoencoder and estimator.prior and z.shape[1] == 2:
            jlpae.plot.prior_density(estimator.latent_log_density, z, labels, ax=ax)
        elif has_bars:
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
        stamp = {"Software": "jlpae"} if path.suffix.lower() == ".png" else None
        figure.savefig(temporary, dpi=150, metadata=stamp)
    wrote(path, "picture")

"""What every loader returns, and where it looks for its files."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jlpae._support.atomic import PathLike
from jlpae._support.errors import opening

_SOURCES = {
    "coil20": "https://www.cs.columbia.edu/CAVE/software/softlib/coil-20.php (coil-20-proc.zip)",
    "cmu_mocap": "http://mocap.cs.cmu.edu (the trials are listed in docs/datasets.md)",
    "cifar10": "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "usps": "https://www.kaggle.com/datasets/bistaumanga/usps-dataset",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "ushcn": "https://github.com/mijungi/lllvm (docs/datasets.md gives the table's columns)",
}


class Dataset(NamedTuple):
    """A data set. What it lacks is None.

    Attributes
    ----------
    data : float32 array (n, d), or upright images (n, height, width, channels) in [0, 1]
    labels : array (n,) of integers or strings
    coordinates : array (n, k)
        The true position of each row on the manifold.
    sources : array (n,) of strings
        The recording or the station that each row comes from.
    feature_names : tuple of d strings
    """

    data: np.ndarray
    labels: np.ndarray | None = None
    coordinates: np.ndarray | None = None
    sources: np.ndarray | None = None
    feature_names: tuple[str, ...] | None = None


def find(folder: PathLike | None, name: str, *patterns: str) -> list[Path]:
    """The files of data set `name` that match the first pattern that any file matches."""
    wanted = " or ".join(f"{name}/{pattern}" for pattern in patterns)
    root = folder or os.environ.get("JLPAE_DATA")
    for pattern in patterns:
        if root and (paths := sorted((Path(root).expanduser() / name).glob(pattern))):
            return paths
    problem = f"{root} holds no" if root else "Pass, or set JLPAE_DATA to, the folder that holds"
    raise FileNotFoundError(f"{problem} {wanted}. The data is at {_SOURCES[name]}.")


def reading(path: Path, name: str) -> contextlib.AbstractContextManager[None]:
    return opening(path, f"a file of {name}", f"The data is at {_SOURCES[name]}.")

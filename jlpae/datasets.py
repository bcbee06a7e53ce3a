"""Data sets to try the models on.

`swiss_roll`, `two_boxes` and `digits` need no files. The others read from a folder that is
given as an argument or by the environment variable ``JLPAE_DATA``; nothing is downloaded.
"""

import contextlib
import gzip
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import loadmat

from jlpae._files.formats import read_file
from jlpae._files.table import Request
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError, check_choice, check_integer, import_extra, opening

_Seed = int | np.random.Generator | np.random.RandomState | None
_SOURCES = {
    "coil20": "https://www.cs.columbia.edu/CAVE/software/softlib/coil-20.php (coil-20-proc.zip)",
    "cmu_mocap": "http://mocap.cs.cmu.edu (the trials are listed in docs/datasets.md)",
    "cifar10": "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    "usps": "https://www.kaggle.com/datasets/bistaumanga/usps-dataset",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "ushcn": "https://github.com/mijungi/lllvm (docs/datasets.md gives the table's columns)",
}
_SPLITS = ("train", "test")
_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_COIL_VIEWS = 72
# The root is where the person stands, not a pose; the other four never move.
_DROPPED_JOINTS = ("frame", "root_", "rclavicle_", "lclavicle_", "rfingers_", "lfingers_")
_MOVEMENTS = {  # the first and last trial of each
    "walking": ("35_01", "35_16"),
    "jogging": ("35_17", "35_26"),
    "balancing": ("49_18", "49_20"),
    "kicking": ("74_03", "74_06"),
    "punching": ("143_23", "143_23"),
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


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


def digits() -> Dataset:
    """The 1,797 handwritten digits of 8 x 8 pixels that come with scikit-learn.

    Examples
    --------
    >>> digits().data.shape
    (1797, 8, 8, 1)
    """
    from sklearn.datasets import load_digits

    bundle = load_digits()
    return Dataset((bundle.images[..., None] / 16).astype(np.float32), bundle.target)


def swiss_roll(n: int = 5000, *, long: bool = False, random_state: _Seed = None) -> Dataset:
    """Points on a rolled-up sheet in three dimensions.

    `coordinates` holds arc length and height, so its distances are those along the sheet.

    Parameters
    ----------
    n : int
    long : bool
        False gives the CkNN paper's roll, three quarters of a turn. True gives scikit-learn's,
        a turn and a half, whose layers lie over each other.
    random_state : int, NumPy generator or None

    Examples
    --------
    >>> roll = swiss_roll(100, random_state=0)
    >>> roll.data.shape, roll.coordinates.shape
    ((100, 3), (100, 2))
    """
    check_integer("n", n)
    rng = _generator(random_state)
    angle = rng.uniform(1.5 * np.pi, (4.5 if long else 3) * np.pi, n)
    height = rng.uniform(0, 21 if long else 2 * np.pi, n)
    points = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    arc_length = (angle * np.sqrt(1 + angle**2) + np.arcsinh(angle)) / 2
    return Dataset(points.astype(np.float32), coordinates=np.column_stack([arc_length, height]))


def two_boxes(n: int = 320, *, random_state: _Seed = None) -> Dataset:
    """Two unit squares, 0.25 apart, one seven times as dense as the other.

    A kNN graph bridges the gap, because points at the sparse square's edge find their nearest
    neighbours in the dense one. The idea is from Berry and Sauer (2019); the sizes are ours.
    `labels` is 0 in the dense square and 1 in the sparse one.

    Examples
    --------
    >>> np.bincount(two_boxes(320, random_state=0).labels)
    array([280,  40])
    """
    check_integer("n", n, minimum=2)
    labels = (np.arange(n) >= n - max(n // 8, 1)).astype(np.int64)
    points = _generator(random_state).uniform(size=(n, 2))
    points[:, 0] += 1.25 * labels
    return Dataset(points.astype(np.float32), labels, points)


def coil20(folder: PathLike | None = None) -> Dataset:
    """COIL-20: 20 objects from 72 angles each, 32 x 32 pixels.

    Reads ``coil20/COIL20.mat`` in `folder` (default: ``JLPAE_DATA``) or, without it, the PNG
    files in ``coil20/coil-20-proc``. `labels` is the object, from 1; `coordinates` is the angle
    of view in degrees.
    """
    with _reading(folder, "coil20", "COIL20.mat", "coil-20-proc/obj*__*.png") as paths:
        if paths[0].suffix == ".mat":
            content = loadmat(paths[0])
            pixels, labels = ("X", "Y") if "X" in content else ("fea", "gnd")  # mirrors differ
            images = content[pixels].reshape(-1, 32, 32).transpose(0, 2, 1)  # stored by column
            objects, views = content[labels].ravel(), np.arange(len(images)) % _COIL_VIEWS
        else:
            by_view = {tuple(map(int, re.findall(r"\d+", path.stem))): path for path in paths}
            objects, views = np.array(sorted(by_view)).T
            large = np.array([Image.open(by_view[key]).convert("L") for key in sorted(by_view)])
            images = large.reshape(len(paths), 32, 4, 32, 4).mean(axis=(2, 4)) / 255
    data = np.ascontiguousarray(images[..., None], np.float32)
    return Dataset(data, objects.astype(np.int64), 5.0 * views[:, None])


def cifar10(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """CIFAR-10: colour photographs of 32 x 32 pixels, 50,000 to train and 10,000 to test.

    Reads the binary batches in ``cifar10`` in `folder` (default: ``JLPAE_DATA``). `labels` holds
    the classes' names.
    """
    check_choice("split", split, _SPLITS)
    names = ["test_batch"] if split == "test" else [f"data_batch_{i}" for i in range(1, 6)]
    parts, labels = [], []
    for name in names:
        with _reading(folder, "cifar10", f"{name}.bin") as [path]:
            parts.append(np.memmap(path, np.uint8, "r").reshape(-1, 1 + 3 * 32 * 32))
            labels.append(np.array(_CIFAR_CLASSES.split())[parts[-1][:, 0]])
    pixels = np.concatenate(parts)[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Dataset(np.divide(pixels, 255, dtype=np.float32, order="C"), np.concatenate(labels))


def usps(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """USPS: handwritten digits of 16 x 16 pixels, 7,291 to train and 2,007 to test.

    Reads ``usps/usps.h5`` in `folder` (default: ``JLPAE_DATA``), and needs h5py.
    """
    check_choice("split", split, _SPLITS)
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading USPS")
    with _reading(folder, "usps", "usps.h5") as [path], h5py.File(path) as file:
        images = file[f"{split}/data"][:].reshape(-1, 16, 16, 1)
        return Dataset(images.astype(np.float32), file[f"{split}/target"][:].astype(np.int64))


def mnist(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """MNIST: handwritten digits of 28 x 28 pixels, 60,000 to train and 10,000 to test.

    Reads the gzipped IDX files in ``mnist`` in `folder` (default: ``JLPAE_DATA``).
    """
    check_choice("split", split, _SPLITS)
    prefix = "train" if split == "train" else "t10k"
    arrays = []
    for kind in ("images-idx3", "labels-idx1"):
        with _reading(folder, "mnist", f"{prefix}-{kind}-ubyte.gz") as [path]:
            raw = gzip.decompress(path.read_bytes())
            shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
            arrays.append(np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    images, labels = arrays
    return Dataset(np.divide(images[..., None], 255, dtype=np.float32), labels.astype(np.int64))


def mocap(folder: PathLike | None = None) -> Dataset:
    """CMU motion capture: 50 joint angles a frame, each scaled to [0, 1].

    Reads every ``cmu_mocap/*.amc`` in `folder` (default: ``JLPAE_DATA``), in the order of their
    names. `labels` is the movement and `sources` the recording.
    """
    with _reading(folder, "cmu_mocap", "*.amc") as paths:
        poses = pd.concat({p.stem: read_file(p, Request(encoding="latin-1")).values for p in paths})
    if poses.isna().any(axis=None):
        raise InputError(f"The recordings in {paths[0].parent} do not all have the same joints.")
    angles = poses.loc[:, ~poses.columns.str.startswith(_DROPPED_JOINTS)]
    scaled = (angles - angles.min()) / (angles.max() - angles.min()).replace(0, 1)
    sources = np.array(poses.index.get_level_values(0), str)
    is_among = [(first <= sources) & (sources <= last) for first, last in _MOVEMENTS.values()]
    labels = np.select(is_among, list(_MOVEMENTS), "other")
    return Dataset(np.array(scaled, np.float32, order="C"), labels, None, sources, tuple(angles))


def ushcn(folder: PathLike | None = None) -> Dataset:
    """USHCN: mean monthly precipitation at 1,218 US stations, 2005-2014, in tenths of a mm.

    Reads ``ushcn/ushcn_prcp_2005_2014.csv`` in `folder` (default: ``JLPAE_DATA``). `labels` is
    the state, `coordinates` longitude and latitude, and `sources` the station's ID.
    """
    with _reading(folder, "ushcn", "ushcn_prcp_2005_2014.csv") as [path]:
        table = pd.read_csv(path)
        return Dataset(
            np.array(table[list(_MONTHS)], np.float32, order="C"),
            labels=np.array(table["state"], str),
            coordinates=np.array(table[["lon", "lat"]], float),
            sources=np.array(table["station_id"], str),
            feature_names=_MONTHS,
        )


@contextlib.contextmanager
def _reading(folder: PathLike | None, name: str, *patterns: str) -> Iterator[list[Path]]:
    """The files of a data set that match the first pattern that any file matches."""
    root, source = folder or os.environ.get("JLPAE_DATA"), f"The data is at {_SOURCES[name]}."
    found = (sorted(Path(root, name).expanduser().glob(pattern)) for pattern in patterns if root)
    if not (paths := next(filter(None, found), None)):
        wanted = " or ".join(f"{name}/{pattern}" for pattern in patterns)
        lack = f"{root} holds no" if root else "Pass, or set JLPAE_DATA to, the folder that holds"
        raise FileNotFoundError(f"{lack} {wanted}. {source}")
    with opening(paths[0] if len(paths) == 1 else paths[0].parent, f"the data {name}", source):
        yield paths


def _generator(seed: _Seed) -> np.random.Generator | np.random.RandomState:
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return seed
    if seed is not None:
        check_integer("random_state", seed, minimum=0)
    return np.random.default_rng(seed)

"""Image data sets, all upright, as float32 (n, height, width, channels) in [0, 1]."""

import gzip
import re
from pathlib import Path

import numpy as np

from jlpae._support.atomic import PathLike
from jlpae._support.errors import check_choice, import_extra
from jlpae.datasets._common import Dataset, find, reading

_SPLITS = ("train", "test")
_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_COIL_VIEWS = 72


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


def coil20(folder: PathLike | None = None) -> Dataset:
    """COIL-20: 20 objects from 72 angles each, 32 x 32 pixels.

    Reads ``coil20/COIL20.mat`` in `folder` (default: ``JLPAE_DATA``) or, without it, the PNG
    files in ``coil20/coil-20-proc``. `labels` is the object, from 1; `coordinates` is the angle
    of view in degrees.
    """
    paths = find(folder, "coil20", "COIL20.mat", "coil-20-proc/obj*__*.png")
    read = _coil_from_mat if paths[0].suffix == ".mat" else _coil_from_pngs
    images, objects, views = read(paths)
    return Dataset(images[..., None].astype(np.float32), objects, 5.0 * views[:, None])


def cifar10(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """CIFAR-10: colour photographs of 32 x 32 pixels, 50,000 to train and 10,000 to test.

    Reads the binary batches in ``cifar10`` in `folder` (default: ``JLPAE_DATA``). `labels` holds
    the classes' names.
    """
    check_choice("split", split, _SPLITS)
    names = ["test_batch"] if split == "test" else [f"data_batch_{i}" for i in range(1, 6)]
    batches = [_cifar_batch(find(folder, "cifar10", f"{name}.bin")[0]) for name in names]
    pixels, labels = (np.concatenate(part) for part in zip(*batches, strict=True))
    return Dataset(_unit_range(pixels), labels)


def usps(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """USPS: handwritten digits of 16 x 16 pixels, 7,291 to train and 2,007 to test.

    Reads ``usps/usps.h5`` in `folder` (default: ``JLPAE_DATA``), and needs h5py.
    """
    check_choice("split", split, _SPLITS)
    [path] = find(folder, "usps", "usps.h5")
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading USPS")
    with reading(path, "usps"), h5py.File(path) as file:
        images = file[f"{split}/data"][:].reshape(-1, 16, 16, 1)
        return Dataset(images.astype(np.float32), file[f"{split}/target"][:].astype(np.int64))


def mnist(folder: PathLike | None = None, *, split: str = "train") -> Dataset:
    """MNIST: handwritten digits of 28 x 28 pixels, 60,000 to train and 10,000 to test.

    Reads the gzipped IDX files in ``mnist`` in `folder` (default: ``JLPAE_DATA``).
    """
    check_choice("split", split, _SPLITS)
    prefix = "train" if split == "train" else "t10k"
    images = _read_idx(find(folder, "mnist", f"{prefix}-images-idx3-ubyte.gz")[0])
    labels = _read_idx(find(folder, "mnist", f"{prefix}-labels-idx1-ubyte.gz")[0])
    return Dataset(_unit_range(images[..., None]), labels.astype(np.int64))


def _unit_range(pixels: np.ndarray) -> np.ndarray:
    return np.divide(pixels, 255, dtype=np.float32, order="C")


def _coil_from_mat(paths: list[Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.io import loadmat

    with reading(paths[0], "coil20"):
        content = loadmat(paths[0])
        pixels, objects = ("X", "Y") if "X" in content else ("fea", "gnd")  # mirrors differ
        images = content[pixels].reshape(-1, 32, 32).transpose(0, 2, 1)  # stored by column
        labels = content[objects].ravel().astype(np.int64)
    return np.ascontiguousarray(images), labels, np.arange(len(images)) % _COIL_VIEWS


def _coil_from_pngs(paths: list[Path]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from PIL import Image

    by_view = sorted((tuple(map(int, re.findall(r"\d+", path.stem))), path) for path in paths)
    images = []
    for _, path in by_view:
        with reading(path, "coil20"), Image.open(path) as image:
            blocks = np.asarray(image.convert("L")).reshape(32, 4, 32, 4)
        images.append(blocks.mean(axis=(1, 3)) / 255)
    objects, views = np.array([key for key, _ in by_view]).T
    return np.array(images), objects, views


def _cifar_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with reading(path, "cifar10"):
        records = np.memmap(path, np.uint8, "r").reshape(-1, 1 + 3 * 32 * 32)
        labels = np.array(_CIFAR_CLASSES.split())[records[:, 0]]
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _read_idx(path: Path) -> np.ndarray:
    with reading(path, "mnist"):
        raw = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)

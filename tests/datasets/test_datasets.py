import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from scipy.spatial import KDTree
from sklearn.datasets import load_digits

from jlpae import datasets

DATA = os.environ.get("JLPAE_DATA")
needs_data = pytest.mark.skipif(not DATA, reason="JLPAE_DATA is not set")
FROM_FILES = ["coil20", "mocap", "cifar10", "usps", "mnist", "ushcn"]


@pytest.mark.parametrize(("long", "turns", "height"), [(False, 0.75, 2 * np.pi), (True, 1.5, 21)])
def test_swiss_roll_coordinates_measure_distance_along_the_sheet(long, turns, height):
    roll = datasets.swiss_roll(4000, long=long, random_state=0)
    distances, nearest = KDTree(roll.data).query(roll.data, k=2)
    flat = np.linalg.norm(roll.coordinates - roll.coordinates[nearest[:, 1]], axis=1)
    np.testing.assert_allclose(flat, distances[:, 1], rtol=5e-3)
    radius = np.hypot(roll.data[:, 0], roll.data[:, 2])
    assert np.ptp(radius) / (2 * np.pi) == pytest.approx(turns, rel=0.01)
    assert np.ptp(roll.data[:, 1]) == pytest.approx(height, rel=0.01)


@pytest.mark.parametrize("draw", [datasets.swiss_roll, datasets.two_boxes])
def test_a_seed_fixes_the_draw(draw):
    first = draw(20, random_state=1).data
    np.testing.assert_array_equal(first, draw(20, random_state=np.random.default_rng(1)).data)
    assert not np.array_equal(first, draw(20, random_state=2).data)
    with pytest.raises(ValueError, match="n must be an integer"):
        draw(0)
    with pytest.raises(ValueError, match="random_state must be"):
        draw(5, random_state="a")


def test_two_boxes_are_apart_and_differ_in_density():
    boxes = datasets.two_boxes(8000, random_state=0)
    dense, sparse = (boxes.data[boxes.labels == label] for label in (0, 1))
    assert len(dense) == 7 * len(sparse)
    assert sparse[:, 0].min() - dense[:, 0].max() == pytest.approx(0.25, abs=0.01)
    np.testing.assert_allclose(np.ptp(dense, axis=0), np.ptp(sparse, axis=0), atol=0.02)


def test_digits_are_those_of_scikit_learn():
    np.testing.assert_array_equal(datasets.digits().data[..., 0] * 16, load_digits().images)


@pytest.mark.parametrize("name", FROM_FILES)
def test_a_missing_file_says_where_to_get_it(name, tmp_path, monkeypatch):
    monkeypatch.delenv("JLPAE_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match=r"set JLPAE_DATA.*http"):
        getattr(datasets, name)()
    with pytest.raises(FileNotFoundError, match=r"holds no .*http"):
        getattr(datasets, name)(tmp_path)


def test_an_unknown_split_is_refused(tmp_path):
    with pytest.raises(ValueError, match="split must be one of"):
        datasets.mnist(tmp_path, split="valid")


def test_cifar_planes_become_channels(tmp_path, monkeypatch):
    (tmp_path / "cifar10").mkdir()
    record = bytearray(3073)
    record[0], record[1 + 1024 + 2 * 32 + 5] = 3, 255  # a cat; green, row 2, column 5
    (tmp_path / "cifar10/test_batch.bin").write_bytes(record)
    monkeypatch.setenv("JLPAE_DATA", str(tmp_path))
    cifar = datasets.cifar10(split="test")
    assert np.argwhere(cifar.data == 1).tolist() == [[0, 2, 5, 1]]
    assert cifar.labels.tolist() == ["cat"]
    (tmp_path / "cifar10/test_batch.bin").write_bytes(record[:-1])
    with pytest.raises(ValueError, match=r"test_batch\.bin cannot be read.*http"):
        datasets.cifar10(split="test")


def test_mnist_reads_the_idx_header(tmp_path):
    (tmp_path / "mnist").mkdir()
    images = struct.pack(">4i", 0x803, 1, 2, 3) + bytes([0, 51, 102, 153, 204, 255])
    labels = struct.pack(">2i", 0x801, 1) + bytes([7])
    (tmp_path / "mnist/t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "mnist/t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    mnist = datasets.mnist(tmp_path, split="test")
    np.testing.assert_allclose(mnist.data[0, ..., 0], [[0, 0.2, 0.4], [0.6, 0.8, 1]])
    assert mnist.labels.tolist() == [7]


def test_coil_is_turned_upright_under_either_key(tmp_path):
    (tmp_path / "coil20").mkdir()
    image = np.random.default_rng(0).uniform(size=(32, 32))
    savemat(tmp_path / "coil20/COIL20.mat", {"fea": image.ravel("F")[None], "gnd": [[4]]})
    np.testing.assert_allclose(datasets.coil20(tmp_path).data[0, ..., 0], image, rtol=1e-6)


def test_mocap_wraps_angles_before_scaling(tmp_path):
    (tmp_path / "cmu_mocap").mkdir()
    frames = [f"{i}\nroot {i} 0\nrfoot {angle} 5\n" for i, angle in enumerate([350, 0, 30], 1)]
    (tmp_path / "cmu_mocap/74_05.amc").write_text(":DEGREES\n" + "".join(frames))
    mocap = datasets.mocap(tmp_path)
    np.testing.assert_allclose(mocap.data, [[0, 0], [0.25, 0], [1, 0]])
    assert mocap.feature_names == ("rfoot_0", "rfoot_1")
    assert set(mocap.labels) == {"kicking"}


@needs_data
@pytest.mark.parametrize(
    ("name", "options", "shape", "n_classes"),
    [
        ("coil20", {}, (1440, 32, 32, 1), 20),
        ("mocap", {}, (12579, 50), 5),
        ("cifar10", {"split": "test"}, (10000, 32, 32, 3), 10),
        ("usps", {}, (7291, 16, 16, 1), 10),
        ("usps", {"split": "test"}, (2007, 16, 16, 1), 10),
        ("mnist", {"split": "test"}, (10000, 28, 28, 1), 10),
    ],
)
def test_real_data_has_its_published_size(name, options, shape, n_classes):
    dataset = getattr(datasets, name)(**options)
    assert (dataset.data.shape, dataset.data.dtype) == (shape, np.float32)
    assert dataset.data.min() == 0
    assert 0.99 < dataset.data.max() <= 1
    assert dataset.labels.shape == shape[:1]
    assert len(set(dataset.labels)) == n_classes


@needs_data
def test_coil_pngs_equal_the_mat_file(tmp_path):
    (tmp_path / "coil20").mkdir()
    (tmp_path / "coil20/coil-20-proc").symlink_to(Path(DATA).resolve() / "coil20/coil-20-proc")
    pngs, mat = datasets.coil20(tmp_path), datasets.coil20()
    for field in ("data", "labels", "coordinates"):
        found = getattr(pngs, field)
        np.testing.assert_allclose(found, getattr(mat, field)[: len(found)], atol=1e-6)


@needs_data
def test_ushcn_first_station():
    stations = datasets.ushcn()
    assert stations.data.shape == (1218, 12)
    assert (stations.sources[0], stations.labels[0]) == ("USH00011084", "AL")
    assert stations.coordinates[0].tolist() == [-87.0547, 31.0581]

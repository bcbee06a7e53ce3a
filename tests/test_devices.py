import importlib.metadata
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

import jlpae
from jlpae._support import devices

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def pci(vendor, device):
    return {"pci/0000:00:04.0/vendor": f"{vendor}\n", "pci/0000:00:04.0/device": f"{device}\n"}


GPU, TPU = {"dev/nvidia0": ""}, pci("0x1ae0", "0x0063")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Build a machine from its files, its packages, and the devices that JAX finds on it."""

    def build(files, *, found=(("cpu", "cpu"),), packages=None, platforms=None):
        def version(name):
            if name not in (packages or {}):
                raise importlib.metadata.PackageNotFoundError(name)
            return packages[name]

        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        stand_in = SimpleNamespace(
            __version__="0.7.2",
            config=SimpleNamespace(values={"jax_platforms": platforms}),
            devices=lambda: [SimpleNamespace(platform=p, device_kind=kind) for p, kind in found],
            process_count=lambda: 1,
        )
        monkeypatch.setattr(devices, "jax", stand_in)
        monkeypatch.setattr(importlib.metadata, "version", version)
        return stand_in

    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path / "dev")
    monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return build


@pytest.mark.parametrize(
    ("files", "found", "expected"),
    [
        ({}, [("cpu", "cpu")], "CPU"),
        ({}, [("cpu", "cpu")] * 4, "CPU as 4 devices"),
        (GPU, [("gpu", "Tesla T4")], "1 GPU (Tesla T4)"),
        (TPU, [("tpu", "TPU v5 lite")] * 8, "8 TPUs (TPU v5 lite)"),
    ],
)
def test_it_names_the_devices(machine, files, found, expected):
    machine(files, found=found)
    assert jlpae.describe_devices() == f"{expected}, jax 0.7.2"


def test_it_counts_the_hosts(machine):
    machine(GPU, found=[("gpu", "L4")] * 2).process_count = lambda: 2
    assert jlpae.describe_devices() == "2 GPUs (L4) in 2 processes, jax 0.7.2"


@pytest.mark.parametrize(
    ("files", "packages", "says"),
    [
        (GPU, {}, r"NVIDIA GPU.*not installed.*jax\[cuda12\]==0.7.2"),
        ({"dev/nvidiactl": ""}, {}, "NVIDIA GPU"),
        (GPU, {"jax-cuda13-plugin": "0.8.0"}, r"0.8.0 does not match.*jax\[cuda13\]==0.7.2"),
        (GPU, {"jax-cuda12-plugin": "0.7.2"}, "nvidia-smi"),
        (TPU, {}, r"a TPU.*one process.*jax\[tpu\]==0.7.2"),
        ({"dev/accel0": ""}, {}, "a TPU"),
    ],
)
def test_a_missed_accelerator_is_reported_with_the_remedy(machine, files, packages, says):
    machine(files, packages=packages)
    with pytest.warns(RuntimeWarning, match=says) as caught:
        assert jlpae.describe_devices() == "CPU, jax 0.7.2"
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "files",
    [
        pci("0x1ae0", "0x0042"),  # Google's network card
        pci("0x8086", "0x0063"),
        {"pci/0000:00:04.0/vendor": "0x1ae0\n"},
        {"dev/accel/accel0": ""},  # a laptop's NPU
    ],
)
def test_other_hardware_is_no_accelerator(machine, files):
    machine(files)
    assert jlpae.describe_devices() == "CPU, jax 0.7.2"


@pytest.mark.parametrize(
    ("files", "platforms", "visible", "warns"),
    [
        (GPU, "cpu", None, False),
        (TPU, "cpu,tpu", None, False),
        (GPU, "cuda,cpu", None, True),
        (GPU, None, "", False),
        (GPU, None, "-1", False),
        (GPU, None, "0", True),
        (TPU, None, "", True),
    ],
)
def test_choosing_the_cpu_silences_it(
    machine, monkeypatch, recwarn, files, platforms, visible, warns
):
    machine(files, platforms=platforms)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    jlpae.describe_devices()
    assert len(recwarn) == warns


def test_the_real_jax_passes_on_the_users_choice(tmp_path):
    (tmp_path / "accel0").touch()
    script = (
        "import pathlib, sys, jlpae, jlpae._support.devices as devices\n"
        "devices._DEVICE_FILES = pathlib.Path(sys.argv[1])\n"
        "print(jlpae.describe_devices())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "error:This machine", "-c", script, tmp_path],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""},
        text=True,
    )
    assert printed.strip() == f"CPU, jax {jax.__version__}"

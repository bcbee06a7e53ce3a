import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import pytest

import jlpae
from jlpae._support import devices

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


GPU, TPU = "GPU", "TPU"


@pytest.fixture
def machine(monkeypatch):
    """Build a machine from its accelerator, and the devices that JAX finds on it."""

    def build(card, *, found=(("cpu", "cpu"),), platforms=None):
        stand_in = SimpleNamespace(
            __version__="0.7.2",
            config=SimpleNamespace(values={"jax_platforms": platforms}),
            devices=lambda: [SimpleNamespace(platform=p, device_kind=kind) for p, kind in found],
            process_count=lambda: 1,
        )
        monkeypatch.setattr(devices, "jax", stand_in)
        for name, answer in [
            ("has_visible_nvidia_gpu", card == GPU),
            ("num_available_tpu_chips_and_device_id", (4 * (card == TPU), None)),
        ]:
            monkeypatch.setattr(devices.hardware_utils, name, lambda answer=answer: answer)
        return stand_in

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return build


@pytest.mark.parametrize(
    ("card", "found", "expected"),
    [
        (None, [("cpu", "cpu")], "CPU"),
        (None, [("cpu", "cpu")] * 4, "CPU as 4 devices"),
        (GPU, [("gpu", "Tesla T4")], "1 GPU (Tesla T4)"),
        (TPU, [("tpu", "TPU v5 lite")] * 8, "8 TPUs (TPU v5 lite)"),
    ],
)
def test_it_names_the_devices(machine, card, found, expected):
    machine(card, found=found)
    assert jlpae.describe_devices() == f"{expected}, jax 0.7.2"


def test_it_counts_the_hosts(machine):
    machine(GPU, found=[("gpu", "L4")] * 2).process_count = lambda: 2
    assert jlpae.describe_devices() == "2 GPUs (L4) in 2 processes, jax 0.7.2"


@pytest.mark.parametrize(
    ("card", "says"),
    [
        (GPU, r"NVIDIA GPU.*nvidia-smi.*jax\[cuda12\]==0.7.2"),
        (TPU, r"one process.*jax\[tpu\]==0.7"),
    ],
)
def test_a_missed_accelerator_is_reported_with_the_remedy(machine, card, says):
    machine(card)
    with pytest.warns(RuntimeWarning, match=says) as caught:
        assert jlpae.describe_devices() == "CPU, jax 0.7.2"
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("card", "platforms", "visible", "warns"),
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
    machine, monkeypatch, recwarn, card, platforms, visible, warns
):
    machine(card, platforms=platforms)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    jlpae.describe_devices()
    assert len(recwarn) == warns


def test_the_real_jax_passes_on_the_users_choice():
    script = (
        "import jlpae, jlpae._support.devices as devices\n"
        "devices.hardware_utils.has_visible_nvidia_gpu = lambda: True\n"
        "print(jlpae.describe_devices())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-W", "error:This machine", "-c", script],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""},
        text=True,
    )
    assert printed.strip() == f"CPU, jax {jax.__version__}"

"""Which devices JAX uses, and whether the machine has one that it has missed."""

import os
import warnings

import jax
from jax._src import hardware_utils  # what JAX itself goes by; it has no public name

_MISSED = (
    "This machine has {}, but JAX cannot see it and runs on the CPU. {}, or run pip install "
    '"jax[{}]=={}" and restart Python. In Colab, "Disconnect and delete runtime" brings back its '
    "own JAX. To use the CPU without this warning, set JAX_PLATFORMS=cpu."
)
_GPU = ("an NVIDIA GPU", "Check the driver with nvidia-smi", "cuda12")
_TPU = ("a TPU", "A TPU serves one process, so end any other that holds it", "tpu")


def describe_devices() -> str:
    """Say which devices JAX uses, as in ``"1 GPU (Tesla T4), jax 0.7.2"``.

    If the machine has an NVIDIA GPU or a TPU that JAX cannot see, a RuntimeWarning gives the
    remedy, unless you chose the CPU through ``JAX_PLATFORMS`` or ``CUDA_VISIBLE_DEVICES``. This
    starts JAX's backend, so settings such as ``jax_num_cpu_devices`` must come before it.

    Examples
    --------
    >>> describe_devices().endswith(f"jax {jax.__version__}")
    True
    """
    devices = jax.devices()
    count, platform = len(devices), devices[0].platform
    if platform == "cpu":
        if missed := _missed_accelerator():
            warnings.warn(_MISSED.format(*missed, jax.__version__), RuntimeWarning, stacklevel=2)
        name = "CPU" if count == 1 else f"CPU as {count} devices"
    else:
        kinds = ", ".join(sorted({device.device_kind for device in devices}))
        name = f"{count} {platform.upper()}{'' if count == 1 else 's'} ({kinds})"
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{name}{hosts}, jax {jax.__version__}"


def _missed_accelerator() -> tuple[str, str, str] | None:
    settings = jax.config.values  # JAX reads its variables into these
    if (settings.get("jax_platform_name") or settings["jax_platforms"] or "").startswith("cpu"):
        return None
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()[:1] in ("", "-")
    if hardware_utils.has_visible_nvidia_gpu() and not is_hidden:
        return _GPU
    return _TPU if hardware_utils.num_available_tpu_chips_and_device_id()[0] else None

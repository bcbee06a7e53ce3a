"""Which devices JAX uses, and whether the machine has one that it has missed."""

import importlib.metadata
import os
import warnings
from pathlib import Path

import jax

_DEVICE_FILES = Path("/dev")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
# Google also makes the network cards and disks of its machines, so the vendor alone proves nothing.
_GOOGLE = "0x1ae0"
_TPU_IDS = frozenset({"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"})


def describe_devices() -> str:
    """Say which devices JAX uses, as in ``"1 GPU (Tesla T4), jax 0.7.2"``.

    JAX falls back to the CPU when it lacks a working plugin for an accelerator. This function then
    warns, unless you chose the CPU through ``JAX_PLATFORMS`` or ``CUDA_VISIBLE_DEVICES``. It starts
    JAX's backend, so settings such as ``jax_num_cpu_devices`` must come before it.

    Warns
    -----
    RuntimeWarning
        If the machine has an NVIDIA GPU or a TPU that JAX cannot see. The message has the remedy.

    Examples
    --------
    >>> describe_devices().endswith(f"jax {jax.__version__}")
    True
    """
    devices = jax.devices()
    count, platform = len(devices), devices[0].platform
    if platform == "cpu":
        if not _cpu_was_chosen() and (problem := _missed_accelerator()):
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
        name = "CPU" if count == 1 else f"CPU as {count} devices"
    else:
        kinds = ", ".join(sorted({device.device_kind for device in devices}))
        name = f"{count} {platform.upper()}{'' if count == 1 else 's'} ({kinds})"
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{name}{hosts}, jax {jax.__version__}"


def _cpu_was_chosen() -> bool:
    # JAX reads its variables into these settings, and the first platform is its default.
    settings = jax.config.values
    chosen = settings.get("jax_platform_name") or settings.get("jax_platforms") or ""
    return chosen.split(",")[0].strip() == "cpu"


def _missed_accelerator() -> str | None:
    """What to tell someone whose JAX runs on the CPU, or None if the machine has nothing else."""
    if _has_nvidia_gpu():
        return _advice("an NVIDIA GPU", _cuda_remedy())
    if _has_tpu():
        return _advice(
            "a TPU", f"A TPU serves one process, so end any other that holds it. {_install('tpu')}"
        )
    return None


def _advice(accelerator: str, remedy: str) -> str:
    return (
        f"This machine has {accelerator}, but JAX cannot see it and runs on the CPU. {remedy} "
        "In Colab, 'Disconnect and delete runtime' brings back its own JAX. "
        "To use the CPU without this warning, set JAX_PLATFORMS=cpu."
    )


def _cuda_remedy() -> str:
    for cuda in ("cuda13", "cuda12"):
        plugin = f"jax-{cuda}-plugin"
        try:
            version = importlib.metadata.version(plugin)
        except importlib.metadata.PackageNotFoundError:
            continue
        if version != jax.__version__:
            return f"{plugin} {version} does not match jax {jax.__version__}. {_install(cuda)}"
        return f"Check the driver with nvidia-smi. {_install(cuda)}"
    return f"JAX's CUDA plugin is not installed. {_install('cuda12')}"


def _install(extra: str) -> str:
    return f'Run pip install "jax[{extra}]=={jax.__version__}" and restart Python.'


def _has_nvidia_gpu() -> bool:
    # CUDA stops reading this list at the first entry that names no device.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    hidden = not visible or visible.startswith("-")
    return not hidden and any((_DEVICE_FILES / name).exists() for name in ("nvidia0", "nvidiactl"))


def _has_tpu() -> bool:
    return any(_DEVICE_FILES.glob("accel[0-9]*")) or any(
        _read(device / "vendor") == _GOOGLE and _read(device / "device") in _TPU_IDS
        for device in _PCI_DEVICES.glob("*")
    )


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""

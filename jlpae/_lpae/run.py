"""How a fit is run, as opposed to what it fits: its seed, its devices and what it shows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from tqdm.auto import tqdm

from jlpae._data import hosts
from jlpae._support.errors import InputError, check_integer

Callback = Callable[[dict[str, float]], object]


class Run(NamedTuple):
    seed: int
    devices: tuple[jax.Device, ...]
    callbacks: Sequence[Callback] = ()
    verbose: bool = False

    def progress(self, title: str, total: int = 1, unit: str = "step", **options: Any) -> tqdm:
        """A bar for one stage, which makes way for the next."""
        silent = not (self.verbose and hosts.is_first())
        return tqdm(
            desc=title, total=total, unit=unit, disable=silent, **{"leave": False, **options}
        )


def choose_devices(n_devices: Any) -> tuple[jax.Device, ...]:
    """By default all accelerators, or all devices of all hosts. A CPU is one device already."""
    available = jax.devices()
    if n_devices is None:
        alone = jax.process_count() == 1 and available[0].platform == "cpu"
        return tuple(available[:1] if alone else available)
    check_integer("n_devices", n_devices)
    if n_devices > len(available) or (jax.process_count() > 1 and n_devices < len(available)):
        raise InputError(
            f"n_devices={n_devices}, but JAX sees {len(available)} on {jax.process_count()} "
            "host(s). Leave it at None to use them all."
        )
    return tuple(available[:n_devices])


def own_devices(n_devices: int | None) -> tuple[jax.Device, ...]:
    """For inference, which a host may call alone, and on another machine than the fit's."""
    local = jax.local_devices()
    return tuple(local[: n_devices or (1 if local[0].platform == "cpu" else None)])

"""What `neighbor_emphasis` turns. All of it is beyond the paper, and absent at 0."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math.neighbors import neighbor_loss
from jlpae._training.batch import Batch

# Of a typical row's kernel, in a latent space that starts with a spread of about 1.
_KERNEL_WIDTH = 0.3


class Dial(NamedTuple):
    weight: float  # of the neighbour loss, beside equation 1
    intrusion: float
    extrusion: float
    exaggeration: float
    width_power: float  # a row's kernel width is its radius in the data to this power
    noise: float
    n_steps: float
    early_exaggeration: float = 5.0  # a further factor, for the first quarter of the steps


_STOPS = {
    0.0: Dial(0.0, 12, 45, 1.3, 1.0, 0.0, 3000),
    0.5: Dial(0.56, 12, 45, 1.3, 1.0, 0.6, 4000),
    0.75: Dial(2.0, 9, 20, 1.3, 0.7, 0.6, 8000),
    1.0: Dial(10.0, 6, 5, 1.25, 0.3, 0.5, 12000),
}
_WITHOUT = {
    "exaggeration": {"exaggeration": 1.0, "early_exaggeration": 1.0},
    "rank_penalties": {"intrusion": 0.0, "extrusion": 0.0},
    "local_kernels": {"width_power": 0.0},
}


def dial_at(emphasis: float, omit: tuple[str, ...] = ()) -> Dial:
    columns = zip(*_STOPS.values(), strict=True)
    dial = Dial(*(float(np.interp(emphasis, list(_STOPS), column)) for column in columns))
    return dial._replace(**{name: off for part in omit for name, off in _WITHOUT[part].items()})


def kernel_widths(dial: Dial, radius: Array) -> Array:
    log_radius = jnp.log(jnp.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    return _KERNEL_WIDTH * jnp.exp(dial.width_power * (log_radius - log_radius.mean()).clip(-4, 4))


def neighbor_term(
    dial: Dial, d_x: Array, d_z: Array, batch: Batch, early: Array, axis_name: str | None
) -> Array:
    assert batch.radius is not None and batch.width is not None
    return dial.weight * neighbor_loss(
        d_x,
        d_z,
        batch.radius,
        batch.width,
        exaggeration=dial.exaggeration * jnp.where(early, dial.early_exaggeration, 1),
        intrusion_weight=dial.intrusion,
        extrusion_weight=dial.extrusion,
        valid=batch.valid,
        axis_name=axis_name,
    )

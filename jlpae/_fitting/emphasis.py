"""What `neighbor_emphasis` turns. All of it is beyond the paper, and absent at 0."""

from typing import Any, NamedTuple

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


_STOPS = {
    0.0: Dial(0.0, 12, 45, 1.3, 1.0, 0.0, 3000),
    0.5: Dial(0.56, 12, 45, 1.3, 1.0, 0.6, 4000),
    0.75: Dial(2.0, 9, 20, 1.3, 0.7, 0.6, 8000),
    1.0: Dial(10.0, 6, 5, 1.25, 0.3, 0.5, 12000),
}


def dial_at(emphasis: float) -> Dial:
    columns = zip(*_STOPS.values(), strict=True)
    return Dial(*(float(np.interp(emphasis, list(_STOPS), column)) for column in columns))


def kernel_widths(dial: Dial, settings: Any, radius: Array) -> Array:
    log_radius = jnp.log(jnp.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    power = dial.width_power if settings.local_kernels else 0
    return _KERNEL_WIDTH * jnp.exp(power * (log_radius - log_radius.mean()).clip(-4, 4))


def neighbor_term(
    dial: Dial,
    settings: Any,
    d_x: Array,
    d_z: Array,
    batch: Batch,
    early: Array,
    axis_name: str | None,
) -> Array:
    assert batch.radius is not None and batch.width is not None
    return dial.weight * neighbor_loss(
        d_x,
        d_z,
        batch.radius,
        batch.width,
        exaggeration=settings.exaggeration * jnp.where(early, settings.early_exaggeration, 1),
        intrusion_weight=dial.intrusion * settings.rank_weight,
        extrusion_weight=dial.extrusion * settings.rank_weight,
        valid=batch.valid,
        axis_name=axis_name,
    )

"""What `neighbor_emphasis` turns in a network's training. A layout's part is `layout/_forces.py`.

All of it is beyond the paper, and absent at 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math.distances import pairwise_distances
from jlpae._math.neighbors import neighbor_loss
from jlpae._math.trees import Aux
from jlpae._training.terms import Output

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


_MIDDLE = Dial(
    weight=0.56,
    intrusion=12,
    extrusion=45,
    exaggeration=1.3,
    width_power=1.0,
    noise=0.6,
    n_steps=4000,
)
# Above 0.5, a new fit follows a layout, and only the noise and the steps count. The rest is for
# checkpoints of format version 1, and updates of the models that they became.
_STOPS = {
    0.0: _MIDDLE._replace(weight=0.0, noise=0.0, n_steps=3000),
    0.5: _MIDDLE,
    0.75: _MIDDLE._replace(weight=2.0, intrusion=9, extrusion=20, width_power=0.7, n_steps=8000),
    1.0: Dial(
        weight=10.0,
        intrusion=6,
        extrusion=5,
        exaggeration=1.25,
        width_power=0.3,
        noise=0.5,
        n_steps=12000,
    ),
}
_WITHOUT = {
    "exaggeration": {"exaggeration": 1.0, "early_exaggeration": 1.0},
    "rank_penalties": {"intrusion": 0.0, "extrusion": 0.0},
    "local_kernels": {"width_power": 0.0},
    "coarse_graph": {},  # a part of the layout
}


def dial_at(emphasis: float, omit: tuple[str, ...] = ()) -> Dial:
    columns = zip(*_STOPS.values(), strict=True)
    dial = Dial(*(float(np.interp(emphasis, list(_STOPS), column)) for column in columns))
    return dial._replace(**{name: off for part in omit for name, off in _WITHOUT[part].items()})


def neighbor_term(dial: Dial, output: Output, aux: Aux, *, early: Array) -> Array:
    assert output.distances is not None
    return dial.weight * neighbor_loss(
        output.distances,
        pairwise_distances(output.z),
        aux["radius"],
        _KERNEL_WIDTH * aux["relative_radius"] ** dial.width_power,
        exaggeration=dial.exaggeration * jnp.where(early, dial.early_exaggeration, 1),
        intrusion_weight=dial.intrusion,
        extrusion_weight=dial.extrusion,
    )

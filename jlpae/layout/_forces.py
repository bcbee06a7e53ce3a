"""How strong the layout's forces are at each `neighbor_emphasis`."""

from typing import NamedTuple

import numpy as np


class Forces(NamedTuple):
    """An early value holds while the map finds its rough shape, and then gives way."""

    exaggeration: float  # multiplies the neighbours' attraction, as in t-SNE
    early_exaggeration: float
    distance_weight: float  # of equation 1 on the coarse graph
    early_distance_weight: float
    far_weight: float  # of the edges of small groups in that graph, which order the clusters
    width_power: float  # a row's kernel is as wide as its radius in the data to this power
    # Limits the mean kernel that divides the repulsion. Among a few clusters it would stay high,
    # and each would shrink to a dot.
    kernel_ceiling: float
    rate: float  # the length of a step, in kernel widths


# A strong early pull along the coarse graph acts like a spectral layout: it untwists loops.
_CURVES = Forces(
    exaggeration=4.0,
    early_exaggeration=8.0,
    distance_weight=3.0,
    early_distance_weight=30.0,
    far_weight=0.0,
    width_power=1.0,
    kernel_ceiling=1.0,
    rate=0.7,
)
_CLUSTERS = Forces(
    exaggeration=1.9,
    early_exaggeration=8.0,
    distance_weight=0.55,
    early_distance_weight=10.0,
    far_weight=0.5,
    width_power=1.9,
    kernel_ceiling=0.1,
    rate=0.7,
)
_STOPS = {
    0.0: _CURVES._replace(rate=0.0),  # data that lies flat is laid out by its start
    0.5: _CURVES,
    0.75: _CLUSTERS,
    1.0: _CLUSTERS._replace(exaggeration=1.3, distance_weight=0.0, width_power=0.7),
}


def forces_at(emphasis: float) -> Forces:
    columns = zip(*_STOPS.values(), strict=True)
    return Forces(*(float(np.interp(emphasis, list(_STOPS), column)) for column in columns))

"""An encoder that places a row by the anchors nearest to it."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.programs import padded_size
from jlpae._math.search import largest
from jlpae._math.trees import Aux

LEAST_GROUP = 4  # of rows, whose mean is an anchor
N_NEAREST, _MOST_ANCHORS = 12, 8192
_LOCAL_AXES = 16
# An anchor at twice the squared distance of the nearest one has exp(-sharpness) of its weight.
_FIXED_SHARPNESS, _LEAST_SHARPNESS, _SHARPENING = 3.0, 2.0, 0.09
_N_SHIFTS = 4
# Offsets from an anchor are short. With this gain, slopes and places suit one learning rate.
_SLOPE_GAIN = 5.0
_TINY = 1e-12
FIXED_PARAMS = ("centres", "bandwidth")


class AnchorEncoder(nn.Module):
    """A blend of the local linear maps of a row's nearest anchors.

    An anchor has a centre among the rows, a place on the map, and a slope for each of the first
    16 columns. Where a row's anchors lie in different clusters, the blend moves to the cluster
    with the most weight, and not into the gap between them. The map is continuous.

    `aux["anchors"]`, if given, holds what `nearest_anchors` returns, and spares the search.
    """

    n_anchors: int
    n_inputs: int  # columns after these are ignored
    n_components: int
    n_outputs: int  # with a prior, twice `n_components`
    # Favour the nearest anchors more where all are about as near. Their plain mean would put the
    # row in the middle of its cluster.
    sharpens: bool = True

    @property
    def slopes_shape(self) -> tuple[int, int, int]:
        return self.n_anchors, self.n_outputs, min(self.n_inputs, _LOCAL_AXES)

    @nn.compact
    def __call__(self, x: Array, aux: Aux = None) -> Array:
        zeros, n_axes = nn.initializers.zeros, self.slopes_shape[2]
        centres = self.param("centres", zeros, (self.n_anchors, self.n_inputs))
        bandwidth = self.param("bandwidth", nn.initializers.ones, ())
        places = self.param("places", zeros, (self.n_anchors, self.n_outputs))
        slopes = self.param("slopes", zeros, self.slopes_shape)
        # Training moves places and slopes, and leaves it to the layout who is blended with whom.
        centres, bandwidth, spots = jax.lax.stop_gradient((centres, bandwidth, places))

        x = x.reshape(x.shape[0], -1)[:, : self.n_inputs]
        is_listed = isinstance(aux, Mapping) and "anchors" in aux
        nearest, squares = aux["anchors"] if is_listed else nearest_anchors(centres, x)
        weights = _weights(squares, self.sharpens)
        weights = _seek_mode(weights, spots[nearest][..., : self.n_components] / bandwidth)
        offsets = x[:, None, :n_axes] - centres[:, :n_axes][nearest]
        moves = (slopes[nearest] * offsets[:, :, None]).sum(axis=3)
        return (weights[..., None] * (places[nearest] + _SLOPE_GAIN * moves)).sum(axis=1)


def n_anchors_for(n_rows: int) -> int:
    """One of a few numbers, so that similar data needs no compilation."""
    return min(padded_size(n_rows) // 3, _MOST_ANCHORS, n_rows)


def nearest_anchors(centres: Array, x: Array) -> tuple[Array, Array]:
    """The indices and the squared distances, each (n, N_NEAREST), of the nearest centres."""
    closeness = jnp.matmul(x, centres.T, precision="highest") - (centres**2).sum(axis=1) / 2
    nearest = largest(closeness, min(N_NEAREST, len(centres)))[1]
    return nearest, ((x[:, None] - centres[nearest]) ** 2).sum(axis=2)


def _weights(squares: Array, sharpens: bool) -> Array:
    """The farthest anchor weighs nothing, so the map does not jump when another takes its place."""
    ratios = (squares + _TINY) / (squares.min(axis=1, keepdims=True) + _TINY)
    span = jnp.log(ratios.max(axis=1, keepdims=True)).clip(0.01)
    sharpness = _LEAST_SHARPNESS + _SHARPENING / span**4 if sharpens else _FIXED_SHARPNESS
    weights = jnp.exp(-sharpness * (ratios - 1))
    weights = weights - weights.min(axis=1, keepdims=True) + _TINY
    return weights / weights.sum(axis=1, keepdims=True)


def _seek_mode(weights: Array, spots: Array) -> Array:
    """Mean shift: weigh down the anchors that lie far from the blend, a few times over."""
    shifted = weights
    for _ in range(_N_SHIFTS):
        blend = (shifted[..., None] * spots).sum(axis=1, keepdims=True)
        shifted = weights / (1 + ((spots - blend) ** 2).sum(axis=2)) ** 2
        shifted = shifted / shifted.sum(axis=1, keepdims=True)
    return shifted

"""Placing anchors: each is the mean of a few rows that are near in the data and on the map."""

import math

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlpae._geometry.search import Neighbors, as_points
from jlpae._math.padding import padded_size
from jlpae._math.trees import Params
from jlpae._models.anchors import AnchorEncoder, nearest_anchors
from jlpae._support.errors import InputError
from jlpae.layout._init import as_neighbors, by_row, host_rng

MAX_ANCHORS = 8192
_GROUP_SIZES = (4, 8)
LEAST_NEIGHBORS = _GROUP_SIZES[0] - 1
# A neighbour's distance on the map counts this much more for each rank in the data.
_RANK_PENALTY = 0.15
_SEEDING_ROUNDS = 32
_BANDWIDTH = 4.0  # of the mean shift, in typical distances between neighbours on the map
_SEARCH_ROWS = 256


def anchor_encoder(
    key: Array, x: ArrayLike, z: ArrayLike, neighbors: Neighbors
) -> tuple[nn.Module, Params]:
    """An encoder, with its parameters, that maps the rows `x` close to their layout `z`.

    It needs no training for that. A row is placed by a blend of local linear maps at its nearest
    anchors. There are about a third as many anchors as rows, and at most 8,192. Each is the mean
    of four to eight rows, so the parameters hold no row. Training moves their places and slopes;
    leave the parameters "centres" and "bandwidth" out of any weight decay.

    Parameters
    ----------
    key : random key
    x : array (n, ...)
        Centred, and best on principal axes: the local maps use the first 16 columns.
    z : array (n, n_components)
        Best of unit spread, for the sake of a decoder.
    neighbors : (indices, distances)
        From `nearest_neighbors`.

    Examples
    --------
    >>> from jlpae import nearest_neighbors
    >>> x = np.random.default_rng(0).normal(size=(500, 2))
    >>> encoder, params = anchor_encoder(jax.random.key(0), x, x, nearest_neighbors(x))
    >>> bool(np.median(abs(encoder.apply({"params": params}, x) - x)) < 0.1)
    True
    """
    points = as_points(x)
    n, n_components = len(points), np.shape(z)[-1]
    encoder = AnchorEncoder(n_anchors_for(n), points.shape[1], n_components, n_components)
    places = by_row("z", z, (n, n_components))
    return encoder, place_anchors(
        host_rng(key), encoder, points, places, as_neighbors(neighbors, n)
    )


def n_anchors_for(n_rows: int) -> int:
    """One of a few numbers, so that similar data needs no compilation."""
    return min(padded_size(n_rows) // 3, MAX_ANCHORS, n_rows)


def place_anchors(
    rng: np.random.Generator,
    encoder: AnchorEncoder,
    x: np.ndarray,
    z: np.ndarray,
    neighbors: Neighbors,
) -> Params:
    if neighbors.indices.shape[1] < LEAST_NEIGHBORS:
        raise InputError(
            f"Anchors need at least {LEAST_NEIGHBORS} neighbours for each row, or they would give "
            f"the rows away. There are {neighbors.indices.shape[1]}."
        )
    gaps = np.linalg.norm(z[neighbors.indices] - z[:, None], axis=2)
    size = int(np.clip(math.ceil(len(x) / encoder.n_anchors), *_GROUP_SIZES))
    best = np.argsort(gaps * (1 + _RANK_PENALTY * np.arange(gaps.shape[1])), axis=1)[:, : size - 1]
    groups = np.column_stack([np.arange(len(x)), np.take_along_axis(neighbors.indices, best, 1)])
    groups = groups[_seeds(rng, groups, encoder.n_anchors)]

    places = np.zeros((len(groups), encoder.n_outputs))
    places[:, : z.shape[1]] = z[groups].mean(axis=1)
    params = {
        "centres": x[groups, : encoder.n_inputs].mean(axis=1),
        "bandwidth": max(_BANDWIDTH * np.median(gaps), 1e-3 * z.std()) or 1.0,
        "places": places,
        "slopes": np.zeros(encoder.slopes_shape),
    }
    return {name: np.asarray(value, np.float32) for name, value in params.items()}


def list_anchors(centres: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """`nearest_anchors` of many rows, for `aux`."""
    n, n_inputs = len(x), centres.shape[1]
    blocks = np.resize(np.arange(n), (math.ceil(n / _SEARCH_ROWS), _SEARCH_ROWS))
    on_device = jax.device_put(centres)
    found = [_nearest(on_device, x[block, :n_inputs]) for block in blocks]
    return tuple(np.concatenate(part)[:n] for part in zip(*found, strict=True))


_nearest = jax.jit(nearest_anchors)


def _seeds(rng: np.random.Generator, groups: np.ndarray, count: int) -> np.ndarray:
    """The rows whose groups become anchors: always those that the others have covered least."""
    covered = np.zeros(len(groups))
    seeds: list[int] = []
    for part in np.array_split(np.arange(count), _SEEDING_ROUNDS):
        crowding = groups.shape[1] * covered + covered[groups].clip(max=1).sum(axis=1)
        crowding[seeds] = np.inf
        chosen = np.argsort(crowding + rng.random(len(groups)))[: len(part)]
        covered += np.bincount(groups[chosen].ravel(), minlength=len(groups))
        seeds += chosen.tolist()
    return np.array(seeds)

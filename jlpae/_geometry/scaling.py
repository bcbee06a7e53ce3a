"""Landmark MDS (de Silva and Tenenbaum 2004), and Isomap, which is that of path lengths."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

_LANDMARKS = 64


def choose_landmarks(n: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[: max(_LANDMARKS, 4 * size)]


def isomap(lengths: sparse.csr_array, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Coordinates (rows, size) that keep the shortest paths of a connected, weighted graph."""
    distances = csgraph.dijkstra(lengths, directed=False, indices=landmarks)
    return landmark_scaling(distances, landmarks, size)


def landmark_scaling(distances: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Coordinates (rows, size) from the distances (landmarks, rows). Needless axes are 0."""
    unit = distances.mean() or 1
    squares = (distances / unit) ** 2
    squares -= squares[:, landmarks].mean(axis=1, keepdims=True)
    squares -= squares.mean(axis=0)
    values, vectors = linalg.eigh(-squares[:, landmarks] / 2)
    values, vectors = values[::-1][:size], vectors[:, ::-1][:, :size]
    real = values > 1e-9 * max(values[0], 1e-9)
    coordinates = np.zeros((distances.shape[1], size))
    coordinates[:, : real.sum()] = -squares.T @ vectors[:, real] / (2 * np.sqrt(values[real]))
    return coordinates * unit

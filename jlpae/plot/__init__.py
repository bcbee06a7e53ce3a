"""Pictures: NumPy in, matplotlib out.

A function with one panel takes ``ax`` and returns the Axes. One with several takes ``figure`` and
returns the Figure. Nothing is shown or saved until you ask matplotlib to.
"""

from jlpae.plot._curves import graph_scores, history
from jlpae.plot._images import images
from jlpae.plot._maps import distortion, embedding, path, prior_density, trajectories, uncertainty

__all__ = [
    "distortion",
    "embedding",
    "graph_scores",
    "history",
    "images",
    "path",
    "prior_density",
    "trajectories",
    "uncertainty",
]

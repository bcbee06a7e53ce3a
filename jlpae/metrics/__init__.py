"""How well a map keeps the neighbours and distances of its data.

Distances are computed a block of rows at a time, so memory grows with n and not n². They are in
float64, except under a JAX function of your own, which has JAX's precision. Rows at equal distance
rank in the order in which they come.
"""

from jlpae.metrics._scores import Distortion, distortion, evaluate

__all__ = ["Distortion", "distortion", "evaluate"]

"""How well a map keeps the neighbours, distances and classes of its data.

`evaluate` compares every row with all others, a block at a time, so its memory grows with n and its
time with n². Its distances are float64, except under a JAX function of your own. Rows at equal
distance rank in the order in which they come. `label_accuracy`, and `distortion` of more than
16,384 rows, use the float32 search of `jlpae.nearest_neighbors`.
"""

from jlpae.metrics._scores import Distortion, distortion, evaluate, label_accuracy, trust

__all__ = ["Distortion", "distortion", "evaluate", "label_accuracy", "trust"]

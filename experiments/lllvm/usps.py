"""USPS digits 0-4: leave-one-out 1-NN error in the map (published: the LL-LVM's is lowest).

The mean over two samples: the first 80 training images of each digit, and the next 80.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

import jlpae
from experiments.lllvm.methods import all_methods, by_method_and_k, embed

TRIALS = [
    {"sample": sample, "per_digit": 80, **method}
    for sample in range(2)
    for method in all_methods((4, 5, 8, 12, 30))
]
QUICK = [{"sample": 0, "per_digit": 10, **method} for method in all_methods((8,))]


def trial(sample: int, per_digit: int, method: str, k: int) -> dict[str, Any]:
    digits = jlpae.datasets.usps()
    chosen = slice(sample * per_digit, (sample + 1) * per_digit)
    rows = np.concatenate([np.flatnonzero(digits.labels == digit)[chosen] for digit in range(5)])
    embedding, extra = embed(method, digits.data[rows].reshape(len(rows), -1).astype(float), k)
    nearest = NearestNeighbors(n_neighbors=1).fit(embedding).kneighbors()[1][:, 0]
    return {"error": float((digits.labels[rows] != digits.labels[rows][nearest]).mean()), **extra}


def table(results: pd.DataFrame) -> pd.DataFrame:
    return by_method_and_k(results, "error")

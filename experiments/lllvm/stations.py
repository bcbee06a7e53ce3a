"""400 weather stations, mapped from their monthly precipitation (published: pictures at k = 12).

Trustworthiness of the map against longitude and latitude, with 12 neighbours.
"""

from typing import Any

import pandas as pd
from sklearn.manifold import trustworthiness

import jlpae
from experiments.lllvm.methods import all_methods, by_method_and_k, embed
from experiments.lllvm.sheet import r2

TRIALS = [{"n": 400, **method} for method in all_methods((6, 12, 24))]
QUICK = [{"n": 50, **method} for method in all_methods((12,))]


def trial(n: int, method: str, k: int) -> dict[str, Any]:
    stations = jlpae.datasets.ushcn()
    places = stations.coordinates[::3][:n]
    embedding, extra = embed(method, stations.data[::3][:n].astype(float), k)
    longitude, latitude = r2(embedding, places)
    score = float(trustworthiness(places, embedding, n_neighbors=12))
    return {"trustworthiness": score, "r2_longitude": longitude, "r2_latitude": latitude, **extra}


def table(results: pd.DataFrame) -> pd.DataFrame:
    return by_method_and_k(results, "trustworthiness")

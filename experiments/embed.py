"""Fit one method and map the test rows: python embed.py METHOD SEED TRAIN TEST OUTPUT [STEPS].

A script that needs only NumPy and that method, so that it runs in any environment and its time
includes the imports. Exit status 3 means that the method is not installed.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_FEWER_ROWS = 37
_N_STEPS = int(sys.argv[6]) if __name__ == "__main__" and len(sys.argv) > 6 else None

Arrays = dict[str, Any]


def most(n: int) -> np.ndarray:
    """A mask of nine rows in ten."""
    return np.isin(np.arange(n), np.random.default_rng(0).permutation(n)[: int(0.9 * n)])


def timed(task: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return task(), time.perf_counter() - start


def fits(make: Callable[[int], Any], seed: int, train: np.ndarray, test: np.ndarray) -> Arrays:
    """A first fit and transform, imports included; a second; and a fit of most rows, for drift."""

    def fit_and_place(rows: np.ndarray) -> tuple[Any, np.ndarray]:
        model = make(2 * seed).fit(rows)
        return model, model.transform(test)

    (model, z), seconds = timed(lambda: fit_and_place(train))
    arrays = {"z": z, "z_train": model.embedding_, "seconds": seconds}
    if seed == 0:
        arrays["seconds_again"] = timed(lambda: fit_and_place(train[:-_FEWER_ROWS]))[1]
    if hasattr(model, "functions"):
        arrays["restored"] = model.inverse_transform(z)
    if seed == 0 or getattr(model, "encoder_kind_", "") != "network":  # which takes long
        arrays["z_other"] = make(2 * seed + 1).fit(train[most(len(train))]).embedding_
    return arrays


def maps(map_fn: Callable[[np.ndarray, int], np.ndarray], seed: int, n: int) -> Arrays:
    """The maps of most rows and of all. The second is timed, when all has been compiled."""
    other = map_fn(most(n), 2 * seed + 1)
    z, seconds = timed(lambda: map_fn(np.ones(n, bool), 2 * seed))
    return {"z_train": z, "z_other": other, "seconds_map": seconds}


def ours(seed: int) -> Any:
    import jlpae

    return jlpae.LPAE(n_steps=_N_STEPS or "auto", random_state=seed)


def pure(x: np.ndarray, rows: np.ndarray, seed: int) -> np.ndarray:
    import jax

    import jlpae

    return np.asarray(jlpae.embed(jax.random.key(seed), x, valid=rows, n_steps=_N_STEPS))[rows]


def umap(**options: Any) -> Any:
    from umap import UMAP

    return UMAP(**options)


def embed(method: str, seed: int, train: np.ndarray, test: np.ndarray) -> Arrays:
    """Each method has its default settings. The peers get no seed, which can cost them threads."""
    same, n = np.array_equal(train, test), len(train)
    if method == "LPAE":
        return fits(ours, seed, train, test)
    if method == "embed":
        return maps(lambda rows, seed: pure(train, rows, seed), seed, n)
    if method == "UMAP, new":
        arrays = fits(lambda _: umap(compatibility_layout=False), seed, train, test)
        seconds = timed(lambda: umap(compatibility_layout=False).fit(train))[1]
        return arrays | {"seconds_map": seconds}
    if method == "UMAP":
        return {"z": umap().fit(train).transform(test)}
    if method == "PCA":
        from sklearn.decomposition import PCA

        pca = PCA(2).fit(train)
        arrays = maps(lambda rows, _: PCA(2).fit_transform(train[rows]), seed, n)
        z = pca.transform(test)
        return arrays | {
            "z": z,
            "z_train": pca.transform(train),
            "restored": pca.inverse_transform(z),
        }
    if method == "openTSNE":
        from openTSNE import TSNE

        layout, seconds = timed(lambda: TSNE(n_jobs=-1).fit(train))
        arrays = {"z_train": np.asarray(layout), "seconds_map": seconds}
        arrays["z_other"] = np.asarray(TSNE(n_jobs=-1).fit(train[most(n)]))
        return arrays | {"z": np.asarray(layout if same else layout.transform(test))}
    if method == "PaCMAP":
        from pacmap import PaCMAP

        model = PaCMAP()
        layout = model.fit_transform(train)
        return {"z": layout if same else model.transform(test, basis=train)}
    if method == "ParametricUMAP":
        import tensorflow  # noqa: F401  (without it, umap offers a stand-in class)
        from umap.parametric_umap import ParametricUMAP

        return {"z": ParametricUMAP().fit(train).transform(test)}
    rows = test if same else np.vstack([train, test])  # densMAP has no transform
    return {"z": umap(densmap=True).fit_transform(rows)[-len(test) :]}


if __name__ == "__main__":
    try:
        arrays = embed(sys.argv[1], int(sys.argv[2]), np.load(sys.argv[3]), np.load(sys.argv[4]))
    except ModuleNotFoundError:
        sys.exit(3)
    np.savez(sys.argv[5], **arrays)

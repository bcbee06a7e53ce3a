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


def twice(make: Callable[[], Any], train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """Time a first fit and transform, imports included, and a second with a few rows fewer."""
    start = time.perf_counter()
    model = make().fit(train)
    arrays = {"z": model.transform(test), "seconds": time.perf_counter() - start}
    if sys.argv[2] == "0":
        start = time.perf_counter()
        make().fit(train[:-_FEWER_ROWS]).transform(test)
        arrays["seconds_again"] = time.perf_counter() - start
    if hasattr(model, "functions"):
        arrays["restored"] = model.inverse_transform(arrays["z"])
    return arrays | {"z_train": model.embedding_}


def ours(seed: int) -> Any:
    import jlpae

    return jlpae.LPAE(n_steps=int(sys.argv[6]) if len(sys.argv) > 6 else "auto", random_state=seed)


def umap(**options: Any) -> Any:
    from umap import UMAP

    return UMAP(**options)


def embed(method: str, seed: int, train: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """Each method has its default settings. The peers get no seed, which can cost them threads."""
    same = np.array_equal(train, test)
    if method == "jlpae":
        return twice(lambda: ours(seed), train, test)
    if method in ("UMAP", "UMAP, new"):
        return twice(lambda: umap(compatibility_layout=method == "UMAP"), train, test)
    if method == "PCA":
        from sklearn.decomposition import PCA

        pca = PCA(2).fit(train)
        return {"z": pca.transform(test), "restored": pca.inverse_transform(pca.transform(test))}
    if method == "openTSNE":
        from openTSNE import TSNE

        layout = TSNE(n_jobs=-1).fit(train)
        return {"z": np.asarray(layout if same else layout.transform(test))}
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

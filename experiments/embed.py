"""Fit one method and map the test rows: python embed.py METHOD SEED TRAIN TEST OUTPUT [STEPS].

A script that needs only NumPy and that method, so that it runs in any environment and its time
is that of a whole process. Exit status 3 means that the method is not installed.
"""

import sys

import numpy as np


def embed(method: str, seed: int, train: np.ndarray, test: np.ndarray) -> dict[str, np.ndarray]:
    """Each method has its default settings. The peers get no seed, which can cost them threads."""
    same = np.array_equal(train, test)
    if method.startswith("jlpae"):
        import jlpae

        emphasis = 1 if method.endswith("1") else "auto"
        n_steps = int(sys.argv[6]) if len(sys.argv) > 6 else "auto"
        model = jlpae.LPAE(neighbor_emphasis=emphasis, n_steps=n_steps, random_state=seed)
        z = model.fit(train).transform(test)
        return {"z": z, "restored": model.inverse_transform(z)}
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
    from umap import UMAP

    if method == "densMAP":  # has no transform, so it sees the test rows
        rows = test if same else np.vstack([train, test])
        return {"z": UMAP(densmap=True).fit_transform(rows)[-len(test) :]}
    return {"z": UMAP().fit(train).transform(test)}


if __name__ == "__main__":
    try:
        arrays = embed(sys.argv[1], int(sys.argv[2]), np.load(sys.argv[3]), np.load(sys.argv[4]))
    except ModuleNotFoundError:
        sys.exit(3)
    np.savez(sys.argv[5], **arrays)

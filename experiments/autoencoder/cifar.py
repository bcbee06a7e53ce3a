"""The convolutional model with 128 dimensions, on 8,000 CIFAR-10 images and 2,000 new ones."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.autoencoder.common import pca_error, split, timed_fit

TRIALS = [{"prior": "realnvp", "n_steps": 1000}]
QUICK = [{"prior": "normal", "n_steps": 2}]
_PICTURES = Path("build/experiments")


def trial(prior: str | None, n_steps: int) -> dict[str, Any]:
    if n_steps > 2:
        train, test = (rows.reshape(-1, 32, 32, 3) for rows in split("cifar10"))
    else:
        train, test = np.random.default_rng(0).random((2, 40, 8, 8, 3))
    model, _ = timed_fit(
        train,
        n_components=128,
        architecture="cifar10",
        prior=prior,
        n_steps=n_steps,
        random_state=0,
    )
    shown = [test[:12], model.inverse_transform(model.transform(test[:12]))]
    shown += [model.sample(12, random_state=0)] if prior else []
    _PICTURES.mkdir(parents=True, exist_ok=True)
    np.save(
        _PICTURES / f"cifar-{prior}-{n_steps}.npy", np.vstack([np.hstack(row) for row in shown])
    )
    return model.evaluate(test) | {"pca_32": pca_error(train, test, 32)}


def table(results: pd.DataFrame) -> pd.DataFrame:
    return results[
        ["prior", "n_steps", "reconstruction", "pca_32", "trustworthiness", "continuity"]
    ]


def figure(results: pd.DataFrame) -> Figure:
    drawing = Figure((9, 2.4 * len(results)), layout="constrained")
    for ax, row in zip(
        drawing.subplots(len(results), squeeze=False)[:, 0], results.itertuples(), strict=True
    ):
        prior = row.prior if isinstance(row.prior, str) else None
        ax.imshow(np.load(_PICTURES / f"cifar-{prior}-{row.n_steps}.npy").clip(0, 1))
        ax.set_title(f"prior={prior}: new images, reconstructions" + ", samples" * bool(prior))
        ax.set_axis_off()
    return drawing

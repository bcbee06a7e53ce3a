"""Models that are quick to compile. Fits with equal settings and shapes share a compilation."""

import functools
import warnings

import numpy as np

import jlpae

# Curved, and of more dimensions than the map.
_rng = np.random.default_rng(0)
ROWS = np.sin(_rng.normal(size=(200, 4)) @ _rng.normal(size=(4, 8)) / 2) + np.arange(8)
ROWS.setflags(write=False)


def small(settings=None, **parameters):
    hidden = {"encoder_hidden": (16,), "decoder_hidden": (16,), "n_pseudo_inputs": 8}
    defaults = {"n_steps": 100, "batch_size": 32, "random_state": 0, "neighbor_emphasis": 0.5}
    if "graph" in parameters or "recipe" in parameters:
        del defaults["neighbor_emphasis"]
    defaults |= {"encoder": "network", "init": None if "recipe" in parameters else "pca"}
    settings = jlpae.Settings(**{**hidden, **(settings or {})})
    return jlpae.LPAE(**{**defaults, **parameters}, settings=settings)


def quietly(model, rows, **options):
    """Fit without the warning that so few steps did not meet a constraint."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The .* constraint", jlpae.FitWarning)
        return model.fit(rows, **options)


@functools.cache
def fitted(**parameters):
    """Shared between tests, which must not change it."""
    return quietly(small(**parameters), ROWS)

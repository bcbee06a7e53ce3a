"""An encoder with BatchNorm and dropout, written once in NNX and once in linen."""

import flax.linen as nn
import pytest


def load_nnx():
    """NNX lags behind JAX at times: that of flax 0.12.12 cannot load beside jax 0.12.2."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def nnx_encoder(n_inputs, width=8, dropout=0.0, seed=0):
    nnx = load_nnx()
    rngs = nnx.Rngs(seed)
    return nnx.Sequential(
        nnx.Linear(n_inputs, width, rngs=rngs),
        nnx.BatchNorm(width, momentum=0.9, rngs=rngs),
        nnx.tanh,
        nnx.Dropout(dropout, rngs=rngs),
        nnx.Linear(width, 2, rngs=rngs),
    )


def linen_encoder(n_inputs, width=8, dropout=0.0):
    norm = nn.BatchNorm(momentum=0.9)
    return nn.Sequential((nn.Dense(width), norm, nn.tanh, nn.Dropout(dropout), nn.Dense(2)))

"""The default networks, for rows in principal coordinates whose mean squared length is 1.

Each is a linear map plus a small correction that starts at 0, so that a new model is PCA.
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

# Principal coordinates are small. These bring inputs and outputs to a size of about 1.
_INPUT_GAIN = 4.0
_LATENT_GAIN = 3.0
_N_WAVES, _FREQUENCY = 32, 10.0


class ProjectedEncoder(nn.Module):
    """Sees the first `n_inputs` coordinates, and the length of all the others."""

    hidden: tuple[int, ...]
    n_inputs: int
    n_components: int
    n_outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        leading, rest = x[:, : self.n_inputs], x[:, self.n_inputs :]
        if rest.shape[1]:
            length = jnp.sqrt((rest**2).sum(axis=1, keepdims=True) + 1e-3)
            leading = jnp.concatenate([leading, length], axis=1)
        correction = _Correction(self.hidden, self.n_outputs, name="correction")
        linear = _fit_columns(x[:, : self.n_components], self.n_outputs)
        return _LATENT_GAIN * linear + correction(_INPUT_GAIN * leading)


class ProjectedDecoder(nn.Module):
    """Gives the first `n_axes` of `n_features` columns; the rest are 0.

    With `waves`, it also sees sines and cosines of its input. A small network needs those to tell
    many small clusters apart in few steps.
    """

    hidden: tuple[int, ...]
    n_axes: int
    n_features: int
    waves: bool = False

    @nn.compact
    def __call__(self, z: Array) -> Array:
        gains = self.param("gains", nn.initializers.ones, z.shape[1:])
        linear = _fit_columns(gains * z / _LATENT_GAIN, self.n_axes)
        correction = _Correction(self.hidden, self.n_axes, name="correction")
        if self.waves:
            # In more dimensions, points lie farther apart, and the clusters are easier to tell.
            start = nn.initializers.normal(_FREQUENCY / z.shape[1])
            phases = z @ self.param("frequencies", start, (z.shape[1], _N_WAVES))
            z = jnp.concatenate([z, jnp.sin(phases), jnp.cos(phases)], axis=1)
        return _fit_columns(linear + correction(z) / _INPUT_GAIN, self.n_features)


class _Correction(nn.Module):
    hidden: tuple[int, ...]
    n_outputs: int

    @nn.compact
    def __call__(self, h: Array) -> Array:
        for i, width in enumerate(self.hidden):
            # Spread-out biases put the first layer's bends all over the input, not just at 0.
            bias_init = nn.initializers.normal(1.0) if i == 0 else nn.initializers.zeros
            layer = nn.Dense(
                width, kernel_init=_he_uniform, bias_init=bias_init, name=f"hidden_{i}"
            )
            h = nn.silu(layer(h))
        return nn.Dense(self.n_outputs, kernel_init=nn.initializers.zeros, name="output")(h)


_he_uniform = nn.initializers.he_uniform()


def _fit_columns(x: Array, n: int) -> Array:
    """Cut to `n` columns, or fill up with zeros."""
    return x[:, :n] if x.shape[1] >= n else jnp.pad(x, ((0, 0), (0, n - x.shape[1])))

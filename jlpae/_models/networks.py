"""The paper's encoders and decoders (Table 14), as Flax modules.

Every layer is named by hand, because stored models find their weights by these names.
"""

import math
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jlpae._support.errors import InputError


def relu(x: Array) -> Array:
    """`nn.relu` itself cannot be pickled, and neither could a model that holds it."""
    return nn.relu(x)


class MLP(nn.Module):
    """Dense layers with an activation between them. Each input row is flattened.

    Attributes
    ----------
    hidden : tuple of int
        The width of each hidden layer.
    output_shape : int or tuple of int
        The shape of one output row.
    activation : callable

    Examples
    --------
    >>> import jax
    >>> x = jnp.ones((5, 4, 4))
    >>> MLP((32, 32), 2).init_with_output(jax.random.key(0), x)[0].shape
    (5, 2)
    """

    hidden: tuple[int, ...]
    output_shape: int | tuple[int, ...]
    activation: Callable[[Array], Array] = relu

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape = (self.output_shape,) if isinstance(self.output_shape, int) else self.output_shape
        x = x.reshape(x.shape[0], -1)
        for i, width in enumerate(self.hidden):
            x = self.activation(nn.Dense(width, name=f"hidden_{i}")(x))
        return nn.Dense(math.prod(shape), name="output")(x).reshape(x.shape[0], *shape)


class ConvEncoder(nn.Module):
    """Five convolutions with GELU, three of which halve the image, then a dense layer.

    Attributes
    ----------
    n_outputs : int
    channels : int
        Of the first two layers; the others have twice as many.
    """

    n_outputs: int
    channels: int = 32

    @nn.compact
    def __call__(self, images: Array) -> Array:
        if images.ndim != 4:
            raise InputError(f"Expected images (n, height, width, channels), not {images.shape}.")
        x = images
        for i, (factor, stride) in enumerate([(1, 2), (1, 1), (2, 2), (2, 1), (2, 2)]):
            x = nn.gelu(nn.Conv(factor * self.channels, (3, 3), stride, name=f"conv_{i}")(x))
        return nn.Dense(self.n_outputs, name="output")(x.reshape(x.shape[0], -1))


class ConvDecoder(nn.Module):
    """The mirror image of `ConvEncoder`.

    Attributes
    ----------
    image_shape : (height, width, channels)
    channels : int
    tanh : bool
        End in tanh, so that the images lie in (-1, 1). Logits need False.
    """

    image_shape: tuple[int, ...]
    channels: int = 32
    tanh: bool = True

    @nn.compact
    def __call__(self, z: Array) -> Array:
        height, width, depth = self.image_shape
        smallest = (-(-height // 8), -(-width // 8), 2 * self.channels)
        x = nn.gelu(nn.Dense(math.prod(smallest), name="input")(z)).reshape(-1, *smallest)
        for i, channels in enumerate([2 * self.channels, self.channels]):
            x = nn.gelu(nn.ConvTranspose(channels, (3, 3), (2, 2), name=f"up_{i}")(x))
            x = nn.gelu(nn.Conv(channels, (3, 3), name=f"conv_{i}")(x))
        x = nn.ConvTranspose(depth, (3, 3), (2, 2), name="output")(x)
        return jnp.tanh(x[:, :height, :width]) if self.tanh else x[:, :height, :width]

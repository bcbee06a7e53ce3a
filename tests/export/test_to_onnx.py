import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from jlpae._export.to_onnx import to_onnx
from jlpae._models.networks import ConvDecoder

RNG = np.random.default_rng(0)
W = RNG.normal(size=(7, 6)).astype(np.float32)


def with_weights(module, shape):
    """Random weights throughout, since Flax starts biases at zero."""
    shapes = jax.eval_shape(module.init, jax.random.key(0), jnp.zeros((1, *shape)))
    weights = jax.tree.map(lambda s: RNG.normal(0, 0.3, s.shape).astype(np.float32), shapes)
    return lambda x: module.apply(weights, x)


def convert(fn, shape):
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *shape), np.float32)
    return onnxruntime.InferenceSession(to_onnx(fn, rows, ("x", "y"), {}))


def assert_same(fn, shape):
    x = RNG.normal(size=(5, *shape)).astype(np.float32)
    session, expected = convert(fn, shape), jax.jit(fn)(x)
    for n in (1, 5):
        np.testing.assert_allclose(session.run(None, {"x": x[:n]})[0], expected[:n], atol=2e-5)


def activations(x):
    fns = [nn.silu, nn.relu, nn.gelu, nn.softplus, nn.elu, nn.soft_sign, nn.leaky_relu, jnp.sin]
    return jnp.concatenate([nn.gelu(x, approximate=False), *(fn(x) for fn in fns)], axis=1)


def prototypes(x):
    squares = ((x[:, None] - W) ** 2).sum(axis=-1)
    blended = jnp.einsum("nk,kd,nd->nd", nn.softmax(-squares), W, x)
    return blended + nn.logsumexp(jnp.einsum("nd,kd->nk", x, W), axis=1, keepdims=True)


def indexing(x):
    left, right = jnp.split(x, 2, axis=1)
    parts = [x[:, 1:4], x[:, ::2], x[:, np.array([5, 0, 0])], x[:, -1, None] * right, left]
    return jnp.pad(jnp.stack(parts, axis=1), [(0, 0), (1, 0), (0, 2)]).swapaxes(1, 2)


def rescaling(x):
    unit = x / jnp.linalg.norm(x, axis=1, keepdims=True)
    return (jnp.clip(unit, -0.3, 0.4) + (x > 0) + x % 0.7).reshape(-1, 2).reshape(-1, 3, 2)


@pytest.mark.parametrize("fn", [activations, prototypes, indexing, rescaling])
def test_functions_match_jax_at_any_batch_size(fn):
    assert_same(fn, (6,))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Sequential([nn.Dense(3), nn.LayerNorm()]),
        nn.Conv(3, (3, 2), strides=(2, 1)),
        nn.Conv(4, (2, 2), kernel_dilation=2, feature_group_count=2, padding="VALID"),
        nn.ConvTranspose(3, (3, 3), (2, 2)),
        nn.ConvTranspose(3, (2, 4), (3, 2), padding="VALID"),
    ],
    ids=["dense", "strided", "grouped", "transposed", "transposed unevenly"],
)
def test_layers_match_flax(layer):
    assert_same(with_weights(layer, (6, 5, 2)), (6, 5, 2))


def test_the_convolutional_decoder_with_its_crop():
    assert_same(with_weights(ConvDecoder((6, 7, 3), channels=2), (2,)), (2,))


def test_an_unknown_operation_is_named():
    with pytest.raises(ValueError, match=r"the operation sort.*\.jax"):
        convert(jnp.sort, (6,))

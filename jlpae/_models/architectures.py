"""Building a model from a description that can be stored."""

import dataclasses
from typing import Any

import flax.linen as nn

from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.networks import MLP, ConvDecoder, ConvEncoder
from jlpae._models.priors.base import Prior
from jlpae._models.priors.hierarchical import HierarchicalPrior
from jlpae._models.priors.normal import NormalPrior
from jlpae._models.priors.realnvp import RealNVPPrior
from jlpae._models.priors.vamp import VampPrior
from jlpae._models.projected import ProjectedDecoder, ProjectedEncoder

# The hidden layers of encoder and decoder in Table 14. "cifar10" is convolutional.
PRESETS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "swiss_roll": ((512,) * 3, (512,) * 2),
    "mocap": ((512,) * 3, (512,) * 2),
    "coil20": ((256,) * 6, (256,) * 6),
    "cifar10": ((), ()),
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What a model file says of the networks. The sizes that it lacks are fixed in this file."""

    networks: str  # "projected", "dense" or "convolutional"
    n_components: int
    feature_shape: tuple[int, ...]
    encoder_hidden: tuple[int, ...]
    decoder_hidden: tuple[int, ...]
    n_axes: int  # this and the next are for the projected networks
    n_encoded_axes: int
    prior: str | None  # a key of PRIORS, or "own"
    prior_width: int
    n_pseudo_inputs: int
    widen_prior: bool

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        return cls(**fields)


PRIORS: dict[str, Any] = {
    "normal": lambda a: NormalPrior(a.n_components),
    "realnvp": lambda a: RealNVPPrior(a.n_components, n_couplings=6, width=a.prior_width, depth=3),
    "vamp": lambda a: VampPrior(a.n_components, a.feature_shape, a.n_pseudo_inputs, a.widen_prior),
    "vhp": lambda a: HierarchicalPrior(a.n_components, (a.prior_width,) * 3, n_density_samples=128),
}


def build_model(
    sizes: Architecture,
    *,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    prior: Prior | None = None,
) -> AutoEncoder:
    """The keywords are the user's own parts, which replace the described ones."""
    n_outputs = sizes.n_components * (2 if sizes.prior else 1)
    networks: tuple[nn.Module, nn.Module]
    if sizes.networks == "projected":
        networks = (
            ProjectedEncoder(
                sizes.encoder_hidden, sizes.n_encoded_axes, sizes.n_components, n_outputs
            ),
            ProjectedDecoder(sizes.decoder_hidden, sizes.n_axes, *sizes.feature_shape),
        )
    elif sizes.networks == "convolutional":
        networks = (
            ConvEncoder(n_outputs, channels=32),
            ConvDecoder(sizes.feature_shape, channels=32),
        )
    else:
        networks = (
            MLP(sizes.encoder_hidden, n_outputs),
            MLP(sizes.decoder_hidden, sizes.feature_shape),
        )
    if prior is None and sizes.prior is not None:
        prior = PRIORS[sizes.prior](sizes)
    return AutoEncoder(encoder or networks[0], decoder or networks[1], prior, initial_std=0.02)

"""Building a model from a description that can be stored."""

import dataclasses
import math
from typing import Any

import flax.linen as nn

from jlpae._models.anchors import AnchorEncoder
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.networks import MLP, ConvDecoder, ConvEncoder
from jlpae._models.priors.base import Prior
from jlpae._models.priors.hierarchical import HierarchicalPrior
from jlpae._models.priors.normal import NormalPrior
from jlpae._models.priors.realnvp import RealNVPPrior
from jlpae._models.priors.vamp import ProjectedVampPrior, VampPrior
from jlpae._models.projected import ProjectedDecoder, ProjectedEncoder
from jlpae._support.errors import check_choice, check_integer, check_number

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
    encoder_hidden: tuple[int, ...] = ()
    decoder_hidden: tuple[int, ...] = ()
    n_axes: int = 0  # this and the next are for the projected networks
    n_encoded_axes: int = 0
    prior: str | None = None  # a key of PRIORS, or "own"
    prior_width: int = 64
    n_pseudo_inputs: int = 256
    widen_prior: bool = False
    initial_std: float = 0.02
    n_anchors: int = 0  # if any, they take the place of the projected encoder
    sharpens: bool = False  # their weights, where they hardly differ
    likelihood: str = "gaussian"
    decodes_all: bool = False  # for counts, whose leading axes do not hold all of the signal

    @property
    def n_decoded_axes(self) -> int:
        """Anchors leave out the axes that hold only noise, and so does their decoder."""
        return self.n_encoded_axes if self.n_anchors and not self.decodes_all else self.n_axes

    @property
    def encoder_kind(self) -> str:
        return "anchors" if self.n_anchors else "network"

    @property
    def is_projected(self) -> bool:
        return self.networks == "projected"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Architecture":
        """Checked, so that any later failure to build the networks is not the file's fault."""
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        stored = cls(**fields)
        check_choice("networks", stored.networks, ("projected", "dense", "convolutional"))
        check_choice("prior", stored.prior, (None, "own", *PRIORS))
        check_number("initial_std", stored.initial_std)
        shapes = (*stored.feature_shape, *stored.encoder_hidden, *stored.decoder_hidden)
        for size in (stored.n_components, stored.prior_width, stored.n_pseudo_inputs, *shapes):
            check_integer("each size of the networks", size)
        for size in (stored.n_axes, stored.n_encoded_axes, stored.n_anchors):
            check_integer("each number of axes or anchors", size, minimum=0)
        return stored


PRIORS: dict[str, Any] = {
    "normal": lambda a: NormalPrior(a.n_components),
    "realnvp": lambda a: RealNVPPrior(a.n_components, n_couplings=6, width=a.prior_width, depth=3),
    "vamp": lambda a: (ProjectedVampPrior if a.is_projected else VampPrior)(
        a.n_components, a.feature_shape, a.n_pseudo_inputs, a.widen_prior
    ),
    "vhp": lambda a: HierarchicalPrior(a.n_components, (a.prior_width,) * 3, n_density_samples=128),
}


def build_model(
    architecture: Architecture,
    *,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    prior: Prior | None = None,
) -> AutoEncoder:
    """The keywords are the user's own parts, which replace the described ones."""
    n_outputs = architecture.n_components * (2 if architecture.prior else 1)
    networks: tuple[nn.Module, nn.Module]
    if architecture.networks == "projected":
        sizes = architecture.n_encoded_axes, architecture.n_components, n_outputs
        networks = (
            AnchorEncoder(architecture.n_anchors, *sizes, architecture.sharpens)
            if architecture.n_anchors
            else ProjectedEncoder(architecture.encoder_hidden, *sizes),
            ProjectedDecoder(
                architecture.decoder_hidden,
                architecture.n_decoded_axes,
                math.prod(architecture.feature_shape),
                waves=architecture.n_anchors > 0,
            ),
        )
    elif architecture.networks == "convolutional":
        networks = (
            ConvEncoder(n_outputs, channels=32),
            ConvDecoder(architecture.feature_shape, 32, architecture.likelihood == "gaussian"),
        )
    else:
        networks = (
            MLP(architecture.encoder_hidden, n_outputs),
            MLP(architecture.decoder_hidden, architecture.feature_shape),
        )
    if prior is None and architecture.prior is not None:
        prior = PRIORS[architecture.prior](architecture)
    parts = encoder or networks[0], decoder or networks[1], prior
    return AutoEncoder(*parts, architecture.initial_std, architecture.likelihood)

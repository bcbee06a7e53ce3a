"""The two recipes: all that a fit chooses for itself, from measured properties of the data."""

import dataclasses
import math
from typing import Any, TypeVar

import numpy as np

from jlpae._lpae.emphasis import dial_at
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.settings import Settings
from jlpae._lpae.start_layout import StartLayout
from jlpae._models.architectures import PRESETS, Architecture, build_model
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.priors.vamp import VampPrior
from jlpae._support.errors import InputError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the recipe chose. A checkpoint stores it, so that a resumed fit keeps it."""

    architecture: Architecture
    emphasis: float
    n_steps: int
    batch_size: int
    settings: Settings  # with no None left that the fit reads
    bounds: dict[str, float] | None = None  # by constraint; None until they have been found

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Plan":
        architecture = Architecture.from_json(fields["architecture"])
        settings = Settings(**fields["settings"])
        return cls(**{**fields, "architecture": architecture, "settings": settings})

    def model(self, parameters: Parameters) -> AutoEncoder:
        return build_model(self.architecture, **parameters.own_networks)


def choose_architecture(parameters: Parameters, row_shape: tuple[int, ...]) -> Architecture:
    preset, size, settings = parameters.architecture, parameters.n_components, parameters.settings
    paper = parameters.recipe == "paper"
    if preset is None and (
        paper or parameters.encoder is not None or parameters.decoder is not None
    ):
        preset = "cifar10" if paper and len(row_shape) == 3 and row_shape[2] == 3 else "mocap"
    if preset == "cifar10" and len(row_shape) != 3:
        raise InputError(
            "architecture='cifar10' needs images of shape (n, height, width, channels), "
            f"but each row has shape {row_shape}."
        )
    d = math.prod(row_shape)
    n_axes = d if d <= max(128, 2 * size + 1) else max(127, 2 * size)
    width = max(128, 2 * size)
    encoder, decoder = PRESETS[preset] if preset else ((width,) * 4, (width,) * 2)
    feature_shape = row_shape if preset else (n_axes + (n_axes < d),)
    if isinstance(parameters.prior, VampPrior) and parameters.prior.input_shape != feature_shape:
        raise InputError(
            f"The encoder's inputs have shape {feature_shape} after preprocessing, so the "
            f"VampPrior needs that input_shape, not {parameters.prior.input_shape}. "
            "Or use prior='vamp'."
        )
    return Architecture(
        networks={None: "projected", "cifar10": "convolutional"}.get(preset, "dense"),
        n_components=size,
        feature_shape=feature_shape,
        encoder_hidden=_given(settings.encoder_hidden, encoder),
        decoder_hidden=_given(settings.decoder_hidden, decoder),
        n_axes=n_axes,
        n_encoded_axes=max(48, 2 * size),
        prior=parameters.prior if isinstance(parameters.prior, str | None) else "own",
        prior_width=256 if paper or size > 16 else 64,
        n_pseudo_inputs=settings.n_pseudo_inputs,
        widen_prior=not paper,
    )


def choose_batch_size(parameters: Parameters, architecture: Architecture) -> int:
    return parameters.batch_size or (64 if architecture.networks == "convolutional" else 256)


def choose_plan(
    parameters: Parameters, architecture: Architecture, layout: StartLayout, n_rows: int
) -> Plan:
    paper, given = parameters.recipe == "paper", parameters.settings
    emphasis = parameters.neighbor_emphasis
    if emphasis is None:
        # Data that lies flat needs no help: equation 1 alone keeps it, and exactly.
        need = np.interp(layout.recall, [0.7, 0.85], [0.5, 0.0])
        emphasis = 0.0 if paper or parameters.graph != "cknn" else round(float(need), 1)
    projected, dial = architecture.is_projected, dial_at(emphasis)
    batch_size = min(choose_batch_size(parameters, architecture), n_rows)
    batches = "pairs" if emphasis else "uniform"
    start = _given(given.start, "random" if paper else layout.name)
    if not paper and start == "isomap" and emphasis < 0.3 and parameters.graph not in (None, "sne"):
        # The graph of a thin sample has edges between a sheet's layers, which would fold it again.
        batches = "patches"
    settings = dataclasses.replace(
        given,
        learning_rate=_given(given.learning_rate, 4e-3 if projected else 1e-3),
        multiplier_rate=_given(given.multiplier_rate, 0.01),
        delay_objective=_given(given.delay_objective, paper),
        start=start,
        batches=_given(given.batches, batches),
        # The noise's size comes from distances, which under another metric are not the inputs'.
        input_noise=0.0 if parameters.own_metric else _given(given.input_noise, dial.noise),
    )
    n_steps = 5000 if paper else dial.n_steps
    n_steps = 50 * round(n_steps * np.interp(n_rows, [100, 1000], [0.25, 1]) / 50)
    return Plan(architecture, emphasis, parameters.n_steps or n_steps, batch_size, settings)


def _given(value: T | None, default: T) -> T:
    return default if value is None else value

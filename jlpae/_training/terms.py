"""Terms of the user's own: which names they may have, and what they get to see."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math.blocks import gather
from jlpae._models.autoencoder import Pass
from jlpae._models.calling import accepted_keywords
from jlpae._models.gaussian import Gaussian
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch, Geometry
from jlpae._training.state import TrainState

_RESERVED_NAMES = ("loss", "topology", "kl")


class Output(NamedTuple):
    """What a term is told of one step. The arrays cover the whole batch."""

    z: Array
    reconstruction: Array
    kl: Array  # (n,)
    distances: Array | None  # (n, n), in the data; None without a graph
    scale: Array
    step: Array
    posterior: Gaussian | None  # None if a subclass of `AutoEncoder` has a pass of its own


TermFn = Callable[..., Array]  # (params, output, x, aux), and perhaps the keyword `valid`


def constraint_names(has_prior: bool, has_graph: bool) -> tuple[str, ...]:
    """With a prior the KL is the objective, so the topology loss becomes a constraint."""
    return ("reconstruction", "topology") if has_prior and has_graph else ("reconstruction",)


def check_names(
    terms: Mapping[str, TermFn], constraints: Collection[str], built_in: tuple[str, ...]
) -> None:
    for name, term_fn in terms.items():
        if name in _RESERVED_NAMES:
            raise InputError(f"The trainer reports a {name!r} of its own. Rename your term.")
        if not callable(term_fn):
            raise InputError(
                f"The term {name!r} must be a function of (params, output, x, aux), "
                f"not {term_fn!r}."
            )
    required = tuple(name for name in built_in if name not in terms)
    if not set(required) <= set(constraints):
        raise InputError(f"This model needs the constraints {required}, not {tuple(constraints)}.")
    if unknown := [name for name in constraints if name not in (*built_in, *terms)]:
        raise InputError(
            f"Nothing measures the constraint {unknown[0]!r}. This model needs the constraints "
            f"{required}, and any other must be the name of one of your terms {tuple(terms)}."
        )


def measure_terms(
    terms: Mapping[str, TermFn],
    state: TrainState,
    result: Pass,
    posterior: Gaussian | None,
    batch: Batch,
    geometry: Geometry | None,
    axis_name: str | None,
) -> dict[str, Array]:
    """Every device evaluates each term on the whole batch, as it need not be a mean over rows."""
    if not terms:
        return {}

    def whole(block: Array) -> Array:
        rows = gather(block, axis_name)
        return rows[: len(rows) - batch.padding.n_rows]

    x = batch.x if batch.raw is None else batch.raw
    result, posterior, x, aux = jax.tree.map(whole, (result, posterior, x, batch.aux))
    valid = jnp.ones(len(x), bool) if batch.valid is None else whole(batch.valid)
    distances = None if geometry is None else whole(geometry.distances)[:, : len(x)]
    output = Output(
        result.z, result.reconstruction, result.kl, distances, state.scale, state.step, posterior
    )
    values = {}
    for name, term_fn in terms.items():
        options = accepted_keywords(term_fn, valid=valid)
        if batch.is_masked and not options:
            raise InputError(
                f"The term {name!r} would count the batch's padding. Give it a parameter `valid`, "
                "and leave out the rows where that is False, as jnp.mean(..., where=valid) does."
            )
        value = term_fn(state.params, output, x, aux, **options)
        if not isinstance(value, Array | np.ndarray | np.number | float | int):
            raise InputError(f"The term {name!r} must return a scalar or an array, not {value!r}.")
        value = jnp.asarray(value, jnp.result_type(value, jnp.float32))
        # The devices agree already, but `shard_map` must be shown that they do.
        values[name] = value if axis_name is None else jax.lax.pmean(value, axis_name)
    return values


def as_scalar(name: str, value: Array) -> Array:
    if value.ndim:
        raise InputError(
            f"The term {name!r} must return a scalar, such as a mean over the rows, not shape "
            f"{value.shape}. Only one that has a constraint may return a vector."
        )
    return value

"""Terms of the user's own: which names they may have, and what they get to see."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math.meshes import Share
from jlpae._models.autoencoder import Pass
from jlpae._models.calling import accepted_keywords
from jlpae._models.priors.base import Gaussian
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch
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
            raise InputError(f"The term {name!r} must be a function of (params, output, x, aux).")
    required = tuple(name for name in built_in if name not in terms)
    if not set(required) <= set(constraints):
        raise InputError(f"This model needs the constraints {required}, not {tuple(constraints)}.")
    if unknown := [name for name in constraints if name not in (*built_in, *terms)]:
        raise InputError(f"Nothing measures the constraint {unknown[0]!r}. Give a term that name.")


def measure_terms(
    terms: Mapping[str, TermFn],
    constraints: Collection[str],
    state: TrainState,
    result: Pass,
    posterior: Gaussian | None,
    batch: Batch,
    share: Share,
) -> dict[str, Array]:
    """Every device evaluates each term on the whole batch, as it need not be a mean over rows."""
    if not terms:
        return {}

    def whole(block: Array) -> Array:
        rows = share.gather(block)
        return rows[: len(rows) - batch.padding]

    x = batch.x if batch.raw is None else batch.raw
    result, posterior, x, aux = jax.tree.map(whole, (result, posterior, x, batch.aux))
    valid = whole(share.is_real(len(batch.x)))
    distances = batch.geometry and whole(batch.geometry.distances)[:, : len(x)]
    output = Output._make([*result, distances, state.scale, state.step, posterior])
    values = {}
    for name, term_fn in terms.items():
        options = accepted_keywords(term_fn, valid=valid)
        if batch.is_masked and not options:
            raise InputError(
                f"The term {name!r} would count the batch's padding. Give it a parameter `valid`, "
                "and leave out the rows where that is False, as jnp.mean(..., where=valid) does."
            )
        value = term_fn(state.params, output, x, aux, **options)
        is_number = isinstance(value, Array | np.ndarray | np.number | float | int)
        if not is_number or (jnp.ndim(value) and name not in constraints):
            raise InputError(
                f"The term {name!r} must return a scalar, such as a mean over the rows, not "
                f"{value!r:.60}. Only one that has a constraint may return a vector."
            )
        value = jnp.asarray(value, jnp.result_type(value, jnp.float32))
        # The devices agree already, but `shard_map` must be shown that they do.
        values[name] = jax.lax.pmean(value, share.axis_name) if share.axis_name else value
    return values

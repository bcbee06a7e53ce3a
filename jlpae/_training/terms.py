"""Terms of the user's own: which names they may have, and what they get to see."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import gather
from jlpae._math.trees import Aux, Params
from jlpae._models.autoencoder import Pass
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch, Geometry
from jlpae._training.state import TrainState

_RESERVED_NAMES = ("loss", "topology", "kl")


class Output(NamedTuple):
    """What a term is told of one step. The arrays cover the whole batch, without padding."""

    z: Array
    reconstruction: Array
    kl: Array  # (n,)
    distances: Array | None  # (n, n), in the data; None without a graph
    scale: Array
    step: Array


TermFn = Callable[[Params, Output, Array, Aux], Array]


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

    result, x, aux = jax.tree.map(whole, (result, batch.x, batch.aux))
    distances = None if geometry is None else whole(geometry.distances)[:, : len(x)]
    output = Output(result.z, result.reconstruction, result.kl, distances, state.scale, state.step)
    values = {}
    for name, term_fn in terms.items():
        value = _as_scalar(name, term_fn(state.params, output, x, aux))
        # The devices agree already, but `shard_map` must be shown that they do.
        values[name] = value if axis_name is None else jax.lax.pmean(value, axis_name)
    return values


def _as_scalar(name: str, value: Array | float) -> Array:
    if not jnp.isscalar(value):
        found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        raise InputError(
            f"The term {name!r} must return a scalar, such as a mean over the rows, not {found}."
        )
    return jnp.asarray(value, jnp.result_type(value, jnp.float32))

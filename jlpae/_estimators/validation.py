"""Checking the rows and parameters that users give to `LPAE`."""

import math
import sys
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from jlpae._fitting import hosts, rows
from jlpae._fitting.recipes import GRAPHS, Request
from jlpae._fitting.settings import Settings
from jlpae._math.distances import METRICS
from jlpae._models.architectures import PRESETS, PRIORS
from jlpae._models.priors.base import Prior
from jlpae._support.errors import check_choice, check_integer, check_number, warn

MIN_ROWS = 4


def as_source(estimator: Any, X: Any, *, fitting: bool) -> tuple[rows.Source, tuple[int, ...]]:
    """Return `X` in a form that `rows` can read, without loading it, and the shape of a row."""
    if isinstance(X, str | bytes):
        raise ValueError("X must hold the rows themselves, not a file name or other text.")
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells. Drop their rows or fill them in.")
    source = X
    if not _is_on_disk(X):
        is_table = hasattr(X, "columns") or sparse.issparse(X)
        source = check_array(
            X if is_table else np.asarray(X),
            accept_sparse="csr",
            allow_nd=True,
            ensure_all_finite=False,  # `rows` checks it, a block at a time
            estimator=estimator,
            input_name="X",
        )
    if source.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {source.dtype}.")
    if len(source.shape) < 2 or 0 in source.shape:
        raise ValueError(f"X must be rows of numbers, not of shape {source.shape}.")
    n, shape = source.shape[0], tuple(source.shape[1:])
    if fitting and n < MIN_ROWS:
        raise ValueError(f"A fit needs at least {MIN_ROWS} rows, but n_samples = {n}.")
    # Of anything but a table, scikit-learn needs to see only the number of columns.
    seen = X if hasattr(X, "columns") else np.empty((0, math.prod(shape)))
    validate_data(estimator, seen, reset=fitting, skip_check_array=True)
    if not fitting and len(shape) > 1 < len(known := estimator.input_shape_) and shape != known:
        raise ValueError(f"The model was fitted on rows of shape {known}, not {shape}.")
    return source, shape


def as_latents(Z: Any, n_components: int) -> np.ndarray:
    z = check_array(Z, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="Z")
    if z.shape[1] != n_components:
        raise ValueError(f"Z has {z.shape[1]} columns, but the map has {n_components}.")
    rows.check_finite(z, slice(0, len(z)), "Z")
    return z


def as_request(parameters: dict[str, Any]) -> Request:
    given = dict(parameters)
    for name in ("n_components", "n_neighbors"):
        check_integer(name, given[name])
    check_choice("recipe", given["recipe"], ("auto", "paper"))
    check_choice("architecture", given["architecture"], ("auto", *PRESETS))
    check_choice("standardize", given["standardize"], (True, False, np.True_, np.False_))
    check_choice("verbose", given["verbose"], ("auto", True, False, 0, 1))
    for name, choices in [("graph", (*GRAPHS, None)), ("metric", METRICS)]:
        if not callable(given[name]):
            check_choice(name, given[name], choices)
    if not isinstance(given["prior"], Prior):
        check_choice("prior", given["prior"], (None, *PRIORS))
    elif given["prior"].n_components != given["n_components"]:
        raise ValueError(f"prior must have n_components={given['n_components']}, like the model.")
    for name, kind in [("encoder", nn.Module), ("decoder", nn.Module), ("settings", Settings)]:
        if not isinstance(given[name], kind | None):
            wanted = "a Flax Linen module" if kind is nn.Module else "a jlpae.Settings"
            raise ValueError(f"{name} must be {wanted} or None, not {given[name]!r}.")
    for name in ("encoder", "decoder", "prior", "graph", "metric"):
        try:
            hash(given[name])
        except TypeError as error:
            raise ValueError(f"{name} must be hashable: use tuples for lists in it.") from error

    def automatic(name: str) -> bool:
        if found := isinstance(given[name], str) and given[name] == "auto":
            given[name] = None
        return found

    automatic("architecture")
    for name, minimum in [("n_steps", 1), ("batch_size", MIN_ROWS)]:
        if not automatic(name):
            check_integer(name, given[name], minimum=minimum)
    for name in ("reconstruction_bound", "topology_bound"):
        if not automatic(name):
            check_number(name, given[name])
    if not automatic("neighbor_emphasis"):
        check_number("neighbor_emphasis", given["neighbor_emphasis"], high=1, closed=True)
    _check_combination(given)
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
    given["settings"] = given["settings"] or Settings()
    return Request(**{name: given[name] for name in Request.__dataclass_fields__})


def warn_if_few_rows(request: Request, n: int) -> None:
    if request.n_neighbors >= n:
        warn(f"n_neighbors={request.n_neighbors}, but each row has only {n - 1} others to choose.")
    if request.batch_size is not None and request.batch_size > n:
        warn(f"batch_size={request.batch_size} is above the {n} rows, so each batch has them all.")


def as_seed(random_state: Any) -> int:
    """One seed for all hosts. None draws from the system, and leaves NumPy's own state alone."""
    if isinstance(random_state, np.random.RandomState):
        seed = random_state.randint(2**31)
    elif random_state is None or isinstance(random_state, np.random.Generator):
        seed = int(np.random.default_rng(random_state).integers(2**31))
    else:
        check_integer("random_state", random_state, minimum=0)
        return int(random_state) % 2**32
    return int(hosts.stack(np.array([seed]))[0, 0])


def choose_devices(n_devices: Any) -> tuple[Any, ...]:
    """By default all accelerators, or all devices of all hosts. A CPU is one device already."""
    available = jax.devices()
    if n_devices is None:
        alone = jax.process_count() == 1 and available[0].platform == "cpu"
        return tuple(available[:1] if alone else available)
    check_integer("n_devices", n_devices)
    if n_devices > len(available) or (jax.process_count() > 1 and n_devices < len(available)):
        raise ValueError(
            f"n_devices={n_devices}, but JAX sees {len(available)} on {jax.process_count()} "
            "host(s). Leave it at None to use them all."
        )
    return tuple(available[:n_devices])


def shows_progress(verbose: Any) -> bool:
    if verbose != "auto":
        return bool(verbose)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _check_combination(given: dict[str, Any]) -> None:
    if given["neighbor_emphasis"] and given["recipe"] == "paper":
        raise ValueError("recipe='paper' has no neighbor_emphasis. Use recipe='auto' with it.")
    if given["neighbor_emphasis"] and given["graph"] is None:
        raise ValueError("neighbor_emphasis needs a graph. Use graph='cknn' with it.")
    if given["topology_bound"] and (given["prior"] is None or given["graph"] is None):
        raise ValueError(
            "topology_bound needs a prior and a graph: without a prior, the topology loss is the "
            "objective and has no bound."
        )


def _is_on_disk(X: Any) -> bool:
    """Whether `X` is like an HDF5 data set, which `np.asarray` would load whole."""
    return hasattr(X, "chunks") and hasattr(X, "attrs") and not hasattr(X, "dims")

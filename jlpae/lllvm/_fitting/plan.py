"""From the estimator's parameters to what a fit of these rows will do, if the memory allows."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from tqdm import tqdm

from jlpae._data.inputs import as_seed, shows_progress
from jlpae._support import limits
from jlpae._support.errors import InputError
from jlpae.lllvm._fitting.data import default_scale
from jlpae.lllvm._graph import Graph
from jlpae.lllvm._laplacian import find_levels
from jlpae.lllvm._problem import float64_device
from jlpae.lllvm._settings import AUTHORS_ROWS, DEFAULT_PRECISION, Settings

STARTS = ("isomap", "spectral", "layout", "random")
SHRINK = 5  # of the data's scale, after a collapse
_SCALES = 3
N_SWEEPS = 1000  # of each chain, by default
_EXACT_UNKNOWNS = 2000  # rows × dimensions; the cost of an exact step is cubic in this
# With fewer columns for each dimension, annealing has no deep optima to escape, and only harms.
_ANNEALED_COLUMNS = 3
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Plan(NamedTuple):
    """Everything about a fit but its graph."""

    rows: np.ndarray
    n_components: int
    init: str | np.ndarray
    solver: str  # of the variational fit, which the sampler also starts from
    n_steps: int | None
    anneal: bool
    sampling: Literal["always", "if sound", "never"]
    n_sweeps: int
    settings: Settings  # as given; the next three are settled
    data_scale: float
    alpha: float
    epsilon: float
    seed: int
    verbose: bool

    def progress(self, name: str, total: int | None) -> tqdm:
        return tqdm(desc=name, total=total, unit="step", disable=not self.verbose)

    def at_each_scale(self) -> Iterator["Plan"]:
        """The map collapses at too large a scale of the data. One that the user set is kept."""
        for attempt in range(1 if self.settings.data_scale else _SCALES):
            yield self._replace(data_scale=self.data_scale / SHRINK**attempt)

    def check_memory(self, graph: Graph | None = None) -> None:
        """Without the graph, as far as can be told before it is built."""
        (n, width), d = self.rows.shape, self.n_components
        needed, there = 12 * (n * d) ** 2 + 10 * n**2 + 8 * n * d * width, None
        if self.solver == "exact":
            there = (float64_device().memory_stats() or {}).get("bytes_limit")  # None on a CPU
        else:
            needed = 14 * n * d * width + 400 * n
        if self.solver == "sparse" and graph is not None:  # the factor, and each row's edge pairs
            squares = [(span.stop - span.start) ** 2 for span in find_levels(graph)[1]]
            needed += sum(squares) + 8 * max(squares) + (12 + d**2) * (graph.sum(1) ** 2).sum()
        what = f"The {self.solver} solver on {n:,} rows of {width:,} columns in {d} dimensions"
        require_memory(needed, what, "solver='sparse', " if self.solver == "exact" else "", there)


def make_plan(model: Any, rows: np.ndarray, positions: np.ndarray, n_given: int) -> Plan:
    """`rows` are distinct and scaled, and stand at `positions` among the user's `n_given`."""
    settings, d, (n, n_features) = model.settings or Settings(), int(model.n_components), rows.shape
    if not isinstance(init := model.init, str):
        init = _given_start(init, (n_given, d), positions)
    solver, is_gibbs = _choose_solver(model.solver, n, d, settings), model.solver == "gibbs"
    given_steps = None if model.n_steps == "auto" else int(model.n_steps)
    n_steps = None if is_gibbs else given_steps
    is_open_ended = n_steps is None and not settings.learn_alpha
    is_default = is_open_ended and model.solver == "auto"
    # Who names nothing random gets the same map every time.
    is_random = is_gibbs or (isinstance(init, str) and init in ("random", "layout"))
    is_wide, shrink = n_features >= _ANNEALED_COLUMNS * d, min(1.0, AUTHORS_ROWS / n)
    return Plan(
        rows=rows,
        n_components=d,
        init=init,
        solver=solver,
        n_steps=n_steps,
        anneal=settings.anneal and is_open_ended and is_wide and solver == "exact",
        sampling="always" if is_gibbs else "if sound" if is_default else "never",
        n_sweeps=given_steps or N_SWEEPS,
        settings=settings,
        data_scale=float(settings.data_scale or default_scale(rows)),
        alpha=float(settings.alpha or DEFAULT_PRECISION * shrink),
        epsilon=float(settings.epsilon or DEFAULT_PRECISION * shrink**2),
        seed=as_seed(model.random_state) if is_random or model.random_state is not None else 0,
        verbose=shows_progress(model.verbose),
    )


def _choose_solver(solver: str, n: int, d: int, settings: Settings) -> str:
    if settings.learn_alpha and solver in ("sparse", "gibbs"):
        raise InputError(f"solver={solver!r} cannot learn α. Pass solver='exact', or fix α.")
    if solver == "gibbs":
        limits.GIBBS_UNKNOWNS.check(f"A map of {n:,} rows in {d} dimensions", n * d)
    is_large = solver == "auto" and n * d > _EXACT_UNKNOWNS and not settings.learn_alpha
    return "sparse" if is_large or solver == "sparse" else "exact"


def _given_start(init: Any, shape: tuple[int, int], positions: np.ndarray) -> np.ndarray:
    try:
        start = np.asarray(init, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"init must be one of {STARTS} or an array of numbers.") from error
    if start.shape != shape:
        raise InputError(f"init must have shape {shape}, not {start.shape}.")
    if not np.isfinite(start).all():
        raise InputError("init holds NaN or infinity.")
    if not (start := start[positions] - start[positions[0]]).any():
        raise InputError("init puts all rows on one point, a collapse that EM can never leave.")
    return start / np.abs(start).max()


def require_memory(n_numbers: float, what: str, remedy: str = "", there: int | None = None) -> None:
    needed, limit = 8 * n_numbers, 0.8 * (there or memory_limit())
    if needed > limit:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB (80% of what there is). Use {remedy}fewer rows, columns (PCA) "
            "or neighbours, or jlpae.LPAE, which trains in batches."
        )


def memory_limit() -> float:
    """This machine's memory in bytes, or its container's."""
    sizes = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=16e9)

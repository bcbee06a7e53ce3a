"""Choosing a solver by size, and refusing a size that cannot fit before any work is done."""

import contextlib
import os
from pathlib import Path

import numpy as np

from jlpae._support import limits
from jlpae._support.errors import InputError
from jlpae.lllvm._device import float64_device
from jlpae.lllvm._graph import Graph
from jlpae.lllvm._laplacian import find_levels

SOLVERS = ("auto", "exact", "sparse", "gibbs")
_EXACT_UNKNOWNS = 2000  # rows × dimensions; the cost of an exact step is cubic in this
_SPARSE_ADVICE = (
    "Use fewer rows, columns (PCA) or neighbours, or jlpae.LPAE, which trains in batches."
)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def choose_solver(solver: str, shape: tuple[int, ...], d: int, *, learn_alpha: bool) -> str:
    n, n_features = shape
    if solver == "gibbs" and learn_alpha:
        raise InputError("The Gibbs solver keeps α fixed. Pass solver='exact', or fix α.")
    if solver == "gibbs":
        limits.GIBBS_UNKNOWNS.check(f"A map of {n:,} rows in {d} dimensions", n * d)
        solver = "exact"  # which finds the start and the ELBO, and needs the most memory
    if solver == "auto":
        solver = "exact" if learn_alpha or n * d <= _EXACT_UNKNOWNS else "sparse"
    if solver == "sparse" and learn_alpha:
        raise InputError("The sparse solver cannot learn α. Pass solver='exact', or fix α.")
    if solver == "sparse":  # what is known before the graph is built
        _require(
            14 * n * d * n_features,
            f"The sparse solver on {n:,} rows of {n_features:,} columns",
            _SPARSE_ADVICE,
        )
    else:
        _require(
            12 * (n * d) ** 2 + 10 * n**2 + 8 * n * d * n_features,
            f"The exact solver on {n:,} rows in {d} dimensions",
            "Pass solver='sparse' (with α fixed), or use fewer rows.",
            device_memory_limit(),
        )
    return solver


def check_data_memory(shape: tuple[int, ...]) -> None:
    _require(
        3 * shape[0] * shape[1],
        f"A dense copy of {shape[0]:,} rows of {shape[1]:,} columns",
        "Use fewer rows or columns, or jlpae.LPAE, which reads them a block at a time.",
    )


def check_sparse_memory(graph: Graph, n_features: int, d: int) -> None:
    n, widths = graph.shape[0], np.diff(find_levels(graph).bounds).astype(float)
    factor = (widths**2).sum() + 8 * widths.max() ** 2
    stars = (12 + d**2) * (graph.sum(axis=1) ** 2).sum()
    _require(
        factor + stars + 14 * n * d * n_features + 400 * n,
        f"The sparse solver on {n:,} rows of {n_features:,} columns and {graph.nnz // 2:,} edges",
        _SPARSE_ADVICE,
    )


def memory_limit() -> float:
    """This machine's memory in bytes, or its container's."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=16e9)


def device_memory_limit() -> float:
    """The memory of the device that runs the exact solver. A CPU reports none of its own."""
    return (float64_device().memory_stats() or {}).get("bytes_limit", memory_limit())


def _require(n_numbers: float, what: str, advice: str, available: float | None = None) -> None:
    needed, limit = 8 * n_numbers, 0.8 * (available or memory_limit())
    if needed > limit:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB (80% of what there is). {advice}"
        )

"""Taking an AnnData as rows, in memory or backed, with its genes matched to a model's by name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jlpae._data.names import NOTE, as_known, gene_ids, numbered, twin_ids
from jlpae._data.rows import OnDisk
from jlpae._support.errors import InputError


class Cells(NamedTuple):
    """As much of an AnnData as the estimators need, for cells that were read from a file."""

    X: Any
    var_names: Sequence[str] | None
    var: tuple[()] = ()


def is_anndata(X: Any) -> bool:
    return hasattr(X, "var_names") and hasattr(X, "X")


def gene_notes(X: Any) -> dict[str, Any]:
    """What a model must note to tell genes of one name apart later."""
    twins = twin_ids(numbered(map(str, X.var_names)), gene_ids(X.var)) if is_anndata(X) else {}
    return {NOTE: twins} if twins else {}


def read_cells(
    cells: Any, wanted: Sequence[str] | None, notes: Mapping[str, Any]
) -> tuple[Any, list[str]]:
    """The matrix X and its genes' names. With `wanted`, just those genes, in that order."""
    values, columns = cells.X, None
    if values is None:
        held = [f"{kind}[{name!r}]" for kind in ("layers", "obsm") for name in getattr(cells, kind)]
        advice = f"Pass one of its matrices: {', '.join(held)}." if held else "Nor has it another."
        raise InputError(f"The AnnData has no X. {advice}")
    given = [str(name) for name in cells.var_names]
    names = as_known(given, gene_ids(cells.var), wanted or (), notes.get(NOTE, {}), "X")
    if wanted is not None and names != list(wanted):
        places = {name: j for j, name in enumerate(names)}
        if absent := [name for name in wanted if name not in places]:
            raise InputError(
                f"X lacks {len(absent)} of the model's {len(wanted)} genes, such as "
                f"{', '.join(absent[:5])}. Fit the model on the genes that both have."
            )
        columns, names = np.array([places[name] for name in wanted]), list(wanted)
    if getattr(values, "format", None) == "csc" and hasattr(values, "to_memory"):
        values = values.to_memory()  # its rows cannot be read one block at a time
    if hasattr(values, "to_memory") or hasattr(values, "attrs"):
        return OnDisk(values, columns=columns), names
    return values if columns is None else values[:, columns], names

"""Taking an AnnData as rows, in memory or backed, with its genes matched to a model's by name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jlpae._data.names import NOTE, as_known, gene_ids, numbered, twin_ids
from jlpae._support.errors import InputError


class BackedGenes:
    """Some columns of a matrix on disk. Like an HDF5 data set, it reads when it is indexed."""

    chunks = attrs = None  # the marks of what must not be loaded whole

    def __init__(self, values: Any, columns: np.ndarray | None) -> None:
        self._values, self._columns = values, columns
        self.shape = values.shape if columns is None else (values.shape[0], len(columns))
        self.dtype = values.dtype
        if getattr(values, "format", None) == "csr":
            self.nnz = values.group["data"].shape[0]

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        block = self._values[index]
        return block if self._columns is None else block[:, self._columns]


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
        return BackedGenes(values, columns), names
    return values if columns is None else values[:, columns], names

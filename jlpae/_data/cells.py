"""Taking an AnnData as rows, in memory or backed, with its genes matched to a model's by name.

Some genes share a name. Their IDs tell them apart, and nothing else can.
"""

import collections
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jlpae._data.rows import OnDisk
from jlpae._support.errors import InputError

NOTE = "gene_ids"  # in a model's notes: the IDs of its twins, by name
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "ensembl_ids", "feature_id", "Accession")
_REPEAT = re.compile(r"[.-]\d+$")  # as pandas and scanpy number them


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


def numbered(names: Iterable[str]) -> list[str]:
    """Number repeats as pandas does: a, a.1, a.2."""
    seen: dict[str, None] = {}
    repeats: collections.Counter[str] = collections.Counter()
    for base in names:
        name = base
        while name in seen:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        seen[name] = None
    return list(seen)


def gene_ids(var: Any) -> list[str] | None:
    """Those of an AnnData's table of genes."""
    return next((var[name].astype(str).tolist() for name in _ID_COLUMNS if name in var), None)


def twin_ids(names: Sequence[str], ids: Sequence[str] | None) -> dict[str, str]:
    """The IDs of those unique names that are numbered repeats, or have such."""
    known = set(names)
    bases = {base for name in names if (base := _REPEAT.sub("", name)) != name and base in known}
    pairs = zip(names, ids or (), strict=bool(ids))
    return {name: id_ for name, id_ in pairs if name in bases or _REPEAT.sub("", name) in bases}


def as_known(
    given: Sequence[str],
    ids: Sequence[str] | None,
    wanted: Sequence[str],
    wanted_ids: Mapping[str, str],
    source: object,
) -> list[str]:
    """Unique names for the columns `given`, in which twins are named as they are in `wanted`."""
    names = numbered(given)
    if ids and wanted_ids:
        by_id = {id_: name for name, id_ in wanted_ids.items()}
        # A column that has a twin's name and another ID is not that twin.
        names = [
            by_id.get(id_, f"{name} ({id_})" if name in wanted_ids else name)
            for name, id_ in zip(names, ids, strict=True)
        ]
    known, counts = set(wanted), collections.Counter(given)
    unsettled = known - set(wanted_ids if ids else ())
    twins = [
        name
        for name, count in counts.items()
        if name in unsettled and (count > 1 or (f"{name}.1" in known and f"{name}.1" not in counts))
    ]
    if not twins:
        return numbered(names)
    # Without IDs, only the order is left to go by.
    dotted = [re.sub(r"-(\d+)$", r".\1", name) for name in names]
    names = [b if a not in known and b in known else a for a, b in zip(names, dotted, strict=True)]
    if [name for name in names if name in known] != list(wanted):
        raise InputError(
            f"Several columns are named {twins[0]}, and {source} does not have the model's columns "
            "in their order, so they cannot be told apart. Give both the same unique names, or "
            'a column var["gene_ids"].'
        )
    return names

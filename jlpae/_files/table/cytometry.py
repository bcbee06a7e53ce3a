"""The two steps that a cytometer's raw events need: compensation, and then arcsinh."""

import dataclasses

import numpy as np
from scipy import sparse

from jlpae._files.table import Matrix, Request, Sheet, Table
from jlpae._support.errors import InputError

_COFACTOR = 150.0  # the usual one for fluorescence, which is what has spillover


def with_defaults(request: Request, content: Sheet | Matrix) -> Request:
    """A raw file with a spillover matrix gets both steps, unless the request says otherwise."""
    is_raw = isinstance(content, Sheet) and content.spillover is not None
    return request._replace(
        compensate=is_raw if request.compensate is None else request.compensate,
        arcsinh=_COFACTOR * is_raw if request.arcsinh is None else request.arcsinh,
    )


def compensate(content: Sheet | Matrix, source: object) -> Sheet:
    """What the detectors saw is the dyes' true signal times the spillover matrix."""
    if not isinstance(content, Sheet) or content.spillover is None:
        raise InputError(
            f"{source} has no spillover matrix for its raw events, which --compensate needs. If "
            "they are compensated already, pass --no-compensate."
        )
    events, spillover = content.values.copy(), content.spillover
    events[spillover.columns] = np.linalg.solve(spillover.T, events[spillover.columns].T).T
    return content._replace(values=events, as_written=lambda columns: content.values[columns])


def arcsinh(table: Table, cofactor: float) -> Table:
    values = table.values if sparse.issparse(table.values) else np.asarray(table.values)
    return dataclasses.replace(table, values=np.arcsinh(values / cofactor), cofactor=cofactor)

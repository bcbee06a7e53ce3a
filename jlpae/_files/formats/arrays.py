"""Files of named arrays. One holds the features, and vectors beside it are carried."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._files.table import Matrix, Request
from jlpae._files.table.carried import whole
from jlpae._support.errors import InputError

_USUAL_KEYS = ("X", "x", "data")


def from_arrays(
    arrays: Mapping[str, Any], unread: Mapping[str, str], path: Path, request: Request
) -> Matrix:
    """`unread` says of each entry that is no array what it is, and how to convert it."""
    key = (request.key or "").lstrip("/")
    key = key if key in arrays else key.replace(".", "/")
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "biuf"]
    matrices = [name for name in numeric if sum(size > 1 for size in arrays[name].shape) > 1]
    for name, what in unread.items():
        # Without a matrix, a vector would be mapped that may be only the labels.
        if key == name or not (key or matrices):
            raise InputError(f"{path} has no plain matrix to read: {name} is {what}.")
        request.say(f"{path}: skipped {name}, which is {what}.")
    usual = [name for name in matrices or numeric if name.rpartition("/")[2] in _USUAL_KEYS]
    usual = usual if len(usual) == 1 else matrices or numeric
    key = request._replace(key=key).part(path, "array", arrays, usual)
    n, group = (arrays[key].shape or [0])[0], key.rpartition("/")[0]
    vectors = {
        name.rpartition("/")[2]: whole(pd.Series(np.ravel(array).tolist()))
        for name, array in arrays.items()
        if name != key
        and name.rpartition("/")[0] == group
        and array.shape in [(n,), (n, 1), (1, n)]
        and array.dtype.kind in "biufSUO"
        and not sparse.issparse(array)
    }
    return Matrix(arrays[key], carried=pd.DataFrame(vectors, index=range(n)))

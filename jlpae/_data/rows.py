"""Reading rows a block at a time, from arrays, memory maps, sparse matrices and HDF5."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jlpae._data import hosts
from jlpae._support.errors import InputError

# An array (n, ...), a CSR matrix, or anything with `shape` that slices like an HDF5 data set.
Source = Any
# A float64 array (m, d) or a CSR array, which may be `Batched`.
Block = Any

_BLOCK_ENTRIES = 2**22
_SAMPLE_ENTRIES = 2**24
_MIN_SAMPLE_ROWS = 512


class ColumnStatistics(NamedTuple):
    """Statistics of each column over all rows. Without moments, `mean` and `std` are None."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray | None
    std: np.ndarray | None


class Batched:
    """Rows with each one's batch. They count as dense, which their correction makes them."""

    def __init__(self, values: Any, batch: Any, column: str | None = None) -> None:
        self.values, self.batch, self.column = values, batch, column  # a pandas Categorical
        self.shape: Any = getattr(values, "shape", None)  # None until `as_source` has read them
        self.dtype: Any = getattr(values, "dtype", None)

    def __getitem__(self, index: Any) -> "Batched":
        return Batched(self.values[index], self.batch[index])


class OnDisk:
    """Some rows or columns of an array on disk. Like an HDF5 data set, it reads when indexed."""

    chunks = attrs = None  # the marks of what must not be loaded whole

    def __init__(self, values: Any, rows: Any = None, columns: Any = None) -> None:
        self._values, self._rows, self._columns = values, rows, columns
        row_shape = values.shape[1:] if columns is None else (len(columns),)
        self.shape = (values.shape[0] if rows is None else len(rows), *row_shape)
        self.dtype = values.dtype
        if getattr(values, "format", None) == "csr":
            self.nnz = values.group["data"].shape[0]

    def __getitem__(self, index: slice | np.ndarray) -> Any:
        block = self._values[index if self._rows is None else self._rows[index]]
        return block if self._columns is None else block[:, self._columns]


def plain(source: Source) -> Any:
    """Without the rows' batches."""
    return source.values if isinstance(source, Batched) else source


def like(source: Source, X: Any, index: Any = slice(None)) -> Any:
    """`X`, which holds these rows of `source` in the user's form, with their batches."""
    if not isinstance(source, Batched):
        return X
    return Batched(plain(X), source.batch[index], source.column)


def n_columns(source: Source) -> int:
    return int(np.prod(source.shape[1:]))


def is_sparse(source: Source) -> bool:
    """In memory or on disk."""
    return hasattr(source, "nnz")


def take(source: Source, index: np.ndarray | slice) -> Block:
    """Read rows, flattened. An array of indices must be sorted and free of repeats."""
    if isinstance(source, Batched):
        return Batched(take(source.values, index), source.batch[index])
    if is_sparse(source):
        return sparse.csr_array(source[index], dtype=np.float64)
    rows = np.asarray(source[index], np.float64)
    return rows.reshape(len(rows), n_columns(source))


def dense(block: Block) -> Any:
    if isinstance(block, Batched):
        return Batched(dense(block.values), block.batch)
    return block.toarray() if sparse.issparse(block) else block


def block_slices(source: Source, start: int = 0, stop: int | None = None) -> Iterator[slice]:
    """Slices of a size that may be made dense."""
    stop = source.shape[0] if stop is None else stop
    size = int(np.clip(_BLOCK_ENTRIES // n_columns(source), 1, 2**15))
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def sample_indices(n_rows: int, size: int, seed: int) -> np.ndarray:
    """Sorted indices of a seeded sample, or of all rows if there are no more than `size`."""
    if n_rows <= size:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))


def affordable_rows(source: Source, wanted: int) -> int:
    """How many rows may be held at once: fewer than `wanted` if they are very wide."""
    width = source.nnz / source.shape[0] if is_sparse(source) else n_columns(source)
    return int(min(wanted, max(_SAMPLE_ENTRIES / max(width, 1), _MIN_SAMPLE_ROWS)))


def check_finite(block: Block, rows: np.ndarray | slice, name: str = "X") -> None:
    """Name the first cell that is NaN or infinite. `rows` says where the block came from."""
    block = plain(block)
    if np.isfinite(block.data if sparse.issparse(block) else block).all():
        return
    cells = sparse.coo_array(block)
    first = np.argmin(np.isfinite(cells.data))
    row = cells.row[first] + rows.start if isinstance(rows, slice) else rows[cells.row[first]]
    raise InputError(
        f"{name} contains {'NaN' if np.isnan(cells.data[first]) else 'infinity'} in row {row}, "
        f"column {cells.col[first]} (counting from 0). Drop that row or fill the cell in."
    )


def glimpse(source: Source) -> str:
    """Tell a fit's data from other data at once, by its size and some of its rows."""
    n = source.shape[0]
    some = np.unique(np.linspace(0, n - 1, 64).astype(int))
    mantissas, exponents = np.frexp(dense(take(plain(source), some)))
    rounded = np.ldexp(mantissas.round(4), exponents) + 0.0  # the same from CSV and from float32
    return hashlib.sha256(f"{n}".encode() + rounded.tobytes()).hexdigest()[:16]


def fingerprint(source: Source) -> str:
    """Tell this data from any other. Each host reads its own share."""
    share, total = hosts.my_share(source.shape[0]), np.zeros(4, np.uint32)
    for part in block_slices(source, share.start, share.stop):
        block = take(plain(source), part)
        if sparse.issparse(block):
            block = block.sorted_indices()
            cells = np.rec.fromarrays([block.indices.astype("<i8"), block.data])
            block = np.split(cells, block.indptr[1:-1])
        # A sum over the rows does not depend on how they are shared out.
        digests = b"".join(
            hashlib.sha256(b"%d:" % number + row.tobytes()).digest()[:16]
            for number, row in enumerate(block, part.start)
        )
        total += np.frombuffer(digests, "<u4").reshape(-1, 4).sum(axis=0, dtype=np.uint32)
    total = hosts.stack(total).sum(axis=0, dtype=np.uint32)
    return f"{source.shape[0]} rows, {total.astype('<u4').tobytes().hex()}"


def column_statistics(
    source: Source, *, moments: bool, prepare: Callable[[Block], Block] = lambda block: block
) -> ColumnStatistics:
    """Scan every row once, each host its own share, and refuse NaN and infinity.

    The moments are those of the rows after `prepare`.
    """
    source, n, d = plain(source), source.shape[0], n_columns(source)
    # Sums about a row of the data do not cancel when the data is far from the origin.
    origin = np.zeros(d) if is_sparse(source) else prepare(take(source, slice(0, 1)))[0]
    low, high, sums, squares = np.full(d, np.inf), np.full(d, -np.inf), np.zeros(d), np.zeros(d)
    share, first_bad = hosts.my_share(n), n
    for rows in block_slices(source, share.start, share.stop):
        block = take(source, rows)
        low = np.minimum(low, dense(block.min(axis=0)).ravel())
        high = np.maximum(high, dense(block.max(axis=0)).ravel())
        if not np.isfinite([low, high]).all():
            first_bad = rows.start
            break
        if moments:
            block = prepare(block) if sparse.issparse(block) else prepare(block) - origin
            sums, squares = sums + block.sum(axis=0), squares + (block * block).sum(axis=0)
    # All hosts must raise, or the others would wait for ever.
    if (first_bad := int(hosts.stack(np.array([first_bad])).min())) < n:
        rows = next(block_slices(source, first_bad))
        check_finite(take(source, rows), rows)
    low, high = hosts.stack(low).min(axis=0), hosts.stack(high).max(axis=0)
    if not moments:
        return ColumnStatistics(low, high, None, None)
    shift, squares = hosts.stack(sums).sum(axis=0) / n, hosts.stack(squares).sum(axis=0) / n
    return ColumnStatistics(low, high, origin + shift, np.sqrt((squares - shift**2).clip(0)))

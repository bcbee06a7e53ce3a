"""Reading what a fit is given beside its data: a layout to start from, and a graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jlpae._cli.messages import say
from jlpae._cli.models import is_h5ad
from jlpae._files.h5ad import MAP_KEY, read_pairs
from jlpae._files.reading import read
from jlpae._files.table import Request
from jlpae._files.writing import latent_names
from jlpae._support.errors import InputError


def read_start(name: str, n_rows: int, n_components: int) -> np.ndarray:
    """The columns z1, z2, ... as `transform` writes them, or else the file's own numbers."""
    request = Request(
        key=MAP_KEY if is_h5ad([name]) else None,
        names=latent_names(n_components),
        names_optional=True,
        shape=(n_components,),
        say=say,
    )
    z = np.asarray(read([name], request).values)
    if len(z) != n_rows:
        raise InputError(f"--init {name} has {len(z):,} rows, but the data has {n_rows:,}.")
    return z


def read_graph(name: str, data: Sequence[str], n_rows: int) -> Any:
    is_key = len(data) == 1 and is_h5ad(data) and not Path(name).exists()
    graph = read_pairs(Path(data[0]), name) if is_key else read([name], Request(say=say)).values
    if graph.shape != (n_rows, n_rows):
        raise InputError(
            f"--distances {name} has shape {graph.shape}, but the data has {n_rows:,} rows."
        )
    return graph

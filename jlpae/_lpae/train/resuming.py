"""What a resumed fit must share with its checkpoint."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from jlpae._data import rows
from jlpae._lpae.parameters import is_code
from jlpae._lpae.prepare.task import Task

UPDATED = "model to update"


def describe(task: Task) -> dict[str, Any]:
    """Code can only be told from no code."""
    parameters, graph = task.parameters, task.graph
    fields = {**vars(parameters), **dataclasses.asdict(parameters.settings)}
    del fields["settings"], fields["checkpoint_every"]
    batch = task.source.batch.codes if isinstance(task.source, rows.Batched) else None
    is_named = isinstance(parameters.init, str)
    # As much of the lists as every format version has had.
    nearest = graph and [part[:, : parameters.n_neighbors + 6] for part in graph.neighbors]
    return {
        **{name: "own" if is_code(value) else value for name, value in fields.items()},
        "random_state": task.seed,
        "older": task.is_older,
        "data": rows.fingerprint(task.source) + (_digest(batch) or ""),
        "init": None if is_named else _digest(parameters.init),
        "name of init": parameters.init if is_named else None,
        "labels": _digest(task.labels),
        "given graph": _digest(graph and (nearest, graph.from_landmarks)),
        # An update's weights mean nothing without its model's axes.
        UPDATED: _digest(task.previous and task.previous.preprocessing),
    }


def _digest(arrays: Any) -> str | None:
    content = b"".join(np.ascontiguousarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))
    return hashlib.sha256(content).hexdigest() if content else None

"""Checkpoints of a running fit, through Orbax.

A folder holds `fit.json`, which says what is being fitted, and one sub-folder for each of the
last two checkpoints. Orbax writes under a temporary name and then renames, so a kill at any
moment leaves the previous checkpoint whole.
"""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jlpae._fitting import hosts
from jlpae._support.atomic import PathLike, atomic_path

FORMAT_VERSION = 1
_DESCRIPTION = "fit.json"


def stored_description(folder: PathLike) -> dict[str, Any] | None:
    """What the folder's fit was started with, or None if it has no checkpoint yet."""
    if not _saved_steps(folder):
        return None
    path = Path(folder) / _DESCRIPTION
    try:
        description = json.loads(path.read_text())
        version = int(description.pop("format_version"))
        if version <= FORMAT_VERSION and set(description["choices"]) != {"architecture", "plan"}:
            raise KeyError("choices")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"The checkpoint is damaged: {path} cannot be read.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The checkpoint in {folder} has format version {version}, and this jlpae reads up "
            f"to version {FORMAT_VERSION}. Upgrade to a newer jlpae to resume it."
        )
    return description


def check(folder: PathLike, description: Mapping[str, Any]) -> dict[str, Any] | None:
    """Refuse a folder that holds another fit. If it holds this one, return its `choices`."""
    if (stored := stored_description(folder)) is None:
        return None
    choices, given = stored.pop("choices"), json.loads(_as_json(description))
    if changed := [key for key, value in stored.items() if given.get(key) != value]:
        raise ValueError(
            f"{folder} holds a checkpoint of a fit with other {', '.join(changed)}. "
            "Resume with the same ones, or choose an empty folder."
        )
    return choices


def claim(folder: PathLike, description: Mapping[str, Any], choices: Mapping[str, Any]) -> None:
    """Start using a folder: note what was asked for, and what the recipe chose."""
    if hosts.is_first():
        Path(folder).mkdir(parents=True, exist_ok=True)
        with atomic_path(Path(folder) / _DESCRIPTION) as temporary:
            content = {"format_version": FORMAT_VERSION, **description, "choices": choices}
            temporary.write_text(_as_json(content))


def _as_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, default=lambda number: number.item())


def save(folder: PathLike, step: int, state: Any, history: Mapping[str, np.ndarray]) -> None:
    if not hosts.is_first() or step in _saved_steps(folder):
        return
    arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(state).items()}
    with _checkpointer() as checkpointer:
        checkpointer.save(_place(folder, step), {"state": arrays, "history": dict(history)})
    for old in _saved_steps(folder)[:-2]:
        shutil.rmtree(_place(folder, old))


def restore(folder: PathLike, like: Any) -> tuple[Any, dict[str, np.ndarray]] | None:
    """The newest state, with the structure of `like`, and the history up to it."""
    if not (steps := _saved_steps(folder)):
        return None
    place = _place(folder, steps[-1])
    try:
        with _checkpointer() as checkpointer:
            stored = checkpointer.restore(place)
        leaves = []
        for name, wanted in _named_leaves(like).items():
            leaves.append(np.asarray(stored["state"][name], wanted.dtype))
            if leaves[-1].shape != wanted.shape:
                raise ValueError(f"{name} has shape {leaves[-1].shape}, not {wanted.shape}")
        return jax.tree.unflatten(jax.tree.structure(like), leaves), stored["history"]
    except Exception as error:  # Orbax and TensorStore raise many kinds
        raise ValueError(
            f"The checkpoint {place} is damaged or is of another model ({error!r:.200}). "
            "Remove it to resume from the one before."
        ) from error


def _named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def _place(folder: PathLike, step: int) -> Path:
    return Path(folder).resolve() / f"step_{step}"


def _saved_steps(folder: PathLike) -> list[int]:
    names = (re.fullmatch(r"step_(\d+)", path.name) for path in Path(folder).glob("step_*"))
    return sorted(int(name[1]) for name in names if name)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to load

    # The state is the same on all hosts, so each acts alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"jlpae_{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)

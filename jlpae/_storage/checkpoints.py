"""Checkpoints of a running fit, through Orbax.

A folder holds `fit.json`, which says what is being fitted, and one sub-folder for each of the
last two checkpoints. Orbax needs locks and renames folders, which a mounted bucket or drive may
refuse, so it writes to this machine's temporary folder. Its files are then copied, and count once
the last of them is there: a kill at any moment leaves the previous checkpoint whole.
"""

import contextlib
import errno
import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import jax
import numpy as np
from jax.tree_util import DictKey, SequenceKey, keystr

from jlpae._data import hosts
from jlpae._math.trees import PyTree
from jlpae._storage.model_file import plain
from jlpae._storage.upgrades import FORMAT_VERSION, check_version, upgrade_checkpoint
from jlpae._support.atomic import PathLike, atomic_path
from jlpae._support.errors import InputError, opening, warn

_DESCRIPTION = "fit.json"
_LOCK = ".lock"
_LAST = "_METADATA"  # every version of Orbax writes this
_N_KEPT = 2
_REMOVE = "Remove it to resume from the one before."
_NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class Checkpoint(NamedTuple):
    place: Path
    plan: dict[str, Any]
    arrays: dict[str, np.ndarray]
    history: dict[str, np.ndarray]
    layout: dict[str, np.ndarray]  # that the fit follows, if any

    def state(self, like: PyTree) -> PyTree:
        """The stored arrays in the structure of `like`."""

        def stored(path: tuple[Any, ...], wanted: np.ndarray) -> np.ndarray:
            name = _name(path)
            if name not in self.arrays or np.shape(self.arrays[name]) != wanted.shape:
                raise InputError(f"{self.place} has no {name} of shape {wanted.shape}. {_REMOVE}")
            return np.asarray(self.arrays[name], wanted.dtype)

        return jax.tree.map_with_path(stored, like)


class Checkpoints:
    """The folder of one fit, which holds it alone within a `with` block. The first host writes."""

    def __init__(self, folder: PathLike, description: Mapping[str, Any]) -> None:
        self._folder = Path(folder)
        self._description = json.loads(json.dumps(description, default=plain))
        # The system frees this when its process ends. A soft lock would outlive a lost machine.
        self._lock = filelock.FileLock(self._folder / _LOCK, blocking=False, fallback_to_soft=False)
        self.last_tried = 0  # the step of the last checkpoint, whether or not it was written

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_refusal:
            on_refusal.push(self)
            if hosts.anyone(hosts.is_first() and self._is_busy()):
                raise InputError(f"{self._folder} is in use by another fit. Choose another folder.")
            self._stored = stored_description(self._folder) or {}  # no other fit can change it now
            # A parameter that the folder does not list came with a later release.
            if changed := [k for k, v in self._description.items() if self._stored.get(k, v) != v]:
                raise InputError(
                    f"{self._folder} holds a checkpoint of a fit with other {', '.join(changed)}. "
                    "Resume with the same ones, or choose an empty folder."
                )
            on_refusal.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def begin(self, plan: Mapping[str, Any], layout: Mapping[str, Any]) -> None:
        """Note what the recipe chose, and the layout. Every checkpoint will hold them."""
        self._plan, self._layout = plan, {name: np.asarray(a) for name, a in layout.items()}

    def newest(self) -> Checkpoint | None:
        if not self._stored:
            return None
        self.last_tried = _saved_steps(self._folder)[-1]
        place = self._place(self.last_tried)
        with opening(f"{place} is damaged, and", "a checkpoint", _REMOVE), _orbax() as orbax:
            content = orbax.restore(place)
            # A folder that an older release began may hold checkpoints of both versions.
            version = int(content.get("format_version", 1))
            self._plan, arrays = upgrade_checkpoint(self._stored, content["state"], version)
            self._layout = content.get("layout", {})
            return Checkpoint(place, self._plan, arrays, content["history"], self._layout)

    def save(self, step: int, state: PyTree, history: Mapping[str, np.ndarray]) -> None:
        """If the write fails, warn: the fit is worth more than its checkpoint."""
        if hosts.is_first() and step not in _saved_steps(self._folder):
            try:
                self._write(step, state, history)
            except Exception as error:  # Orbax and TensorStore raise many kinds
                cause = f"{' '.join(str(error).split()):.200}"
                warn(f"{self._place(step)} could not be written ({cause}). The fit goes on.")
            saved = _saved_steps(self._folder)
            for spare in {step, *saved}.difference(saved[-_N_KEPT:]):  # old, or left unfinished
                shutil.rmtree(self._place(spare), ignore_errors=True)
        self.last_tried = step

    def _write(self, step: int, state: PyTree, history: Mapping[str, np.ndarray]) -> None:
        stamp = {"format_version": FORMAT_VERSION}
        description = {**stamp, **self._description, "plan": self._plan}
        with atomic_path(self._folder / _DESCRIPTION) as temporary:
            temporary.write_text(json.dumps(description, default=plain))
        arrays = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}
        content = {**stamp, "state": arrays, "history": dict(history), "layout": self._layout}
        with tempfile.TemporaryDirectory() as scratch, _orbax() as orbax:
            orbax.save(made := Path(scratch, "checkpoint"), content)
            shutil.rmtree(self._place(step), ignore_errors=True)  # what a kill has left
            files = filter(Path.is_file, made.rglob("*"))
            for file in sorted(files, key=lambda file: file.name == _LAST):
                copy = self._place(step) / file.relative_to(made)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with atomic_path(copy) as temporary:
                    shutil.copyfile(file, temporary)

    def _is_busy(self) -> bool:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            return True
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warn(f"{self._folder} cannot be locked. Let no other fit use it at the same time.")
        return False

    def _place(self, step: int) -> Path:
        return self._folder.resolve() / f"step_{step}"


def uses(folder: PathLike, path: Path) -> bool:
    """Whether `path` is the folder, one that it lies in, or something that a fit writes there."""
    home, path = Path(folder).resolve(), path.resolve()
    first = path.relative_to(home).parts[0] if home in path.parents else ""
    return home.is_relative_to(path) or bool(re.fullmatch(r"fit\.json|\.lock|step_\d+", first))


def stored_description(folder: PathLike) -> dict[str, Any] | None:
    """What the folder's fit was started with, or None if it has no checkpoint yet."""
    # `Path` has already made gs:// into gs:/ by the time it comes from the command line.
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", str(folder)):
        raise InputError(
            f"checkpoint_dir must be a folder on this machine, not the address {folder}. Mount the "
            "bucket or drive (with gcsfuse, or google.colab.drive.mount), and name a folder in it."
        )
    if not (path := Path(folder, _DESCRIPTION)).exists():
        for step in path.parent.glob("step_[0-9]*"):  # a fit would replace or remove it
            raise InputError(f"{step} has no {_DESCRIPTION} beside it. Choose an empty folder.")
        return None
    advice = "It is damaged, or is not a checkpoint's. Choose an empty folder."
    with opening(path, "a fit's description", advice):
        stored = json.loads(path.read_text())
        check_version(f"The checkpoint in {folder}", stored["format_version"])
    return stored if _saved_steps(path.parent) else None


def _name(path: tuple[Any, ...]) -> str:
    """A leaf's fields and keys, without its position in an optax chain.

    Only the members' step counts then share a name, and they are equal.
    """
    n_outer = [*map(type, path), DictKey].index(DictKey)
    outer = [key for key in path[:n_outer] if not isinstance(key, SequenceKey)]
    return keystr((*outer, *path[n_outer:]), simple=True, separator="-")


def _saved_steps(folder: Path) -> list[int]:
    steps = (file.parent.name.removeprefix("step_") for file in folder.glob(f"step_*/{_LAST}"))
    return sorted(map(int, filter(str.isdecimal, steps)))


def _orbax() -> Any:
    import orbax.checkpoint as ocp  # slow to load

    # The state is the same on all hosts, so each acts alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"jlpae_{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)

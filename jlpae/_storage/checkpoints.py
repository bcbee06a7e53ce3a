"""Checkpoints of a running fit, through Orbax.

A folder holds `fit.json`, which says what is being fitted, and one sub-folder for each of the
last two checkpoints. Orbax needs locks and renames folders, which a mounted bucket or drive may
refuse, so it writes to this machine's temporary folder. Its files are then copied, and count once
the marker is beside them: a kill at any moment leaves the previous checkpoint whole.
"""

import contextlib
import errno
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import jax
import numpy as np

from jlpae._data import hosts
from jlpae._math.trees import PyTree
from jlpae._storage.upgrades import upgrade_checkpoint
from jlpae._support.atomic import PathLike, atomic_path
from jlpae._support.errors import InputError, warn

FORMAT_VERSION = 3
_DESCRIPTION = "fit.json"
_LOCK = ".lock"
_MARKER = "commit_success.txt"
_N_KEPT = 2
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
                raise _damaged(self.place, f"it has no {name} of shape {wanted.shape}")
            return np.asarray(self.arrays[name], wanted.dtype)

        return jax.tree.map_with_path(stored, like)


class Checkpoints:
    """The folder of one fit, which holds it alone within a `with` block. The first host writes."""

    def __init__(self, folder: PathLike, description: Mapping[str, Any]) -> None:
        self._folder = _local(folder)
        self._description = json.loads(_as_json(description))
        self._held = contextlib.ExitStack()
        self.last_tried = 0  # the step of the last checkpoint, whether or not it was written

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            is_busy = hosts.is_first() and not self._lock(stack)
            if hosts.anyone(is_busy):
                raise InputError(
                    f"{self._folder} is in use by another fit. "
                    "Wait for it, or choose another folder."
                )
            self._refuse_another_fit()
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def begin(self, plan: Mapping[str, Any], layout: Mapping[str, Any]) -> None:
        """Note what the recipe chose, and the layout. Every checkpoint will hold them."""
        self._plan, self._layout = plan, {name: np.asarray(a) for name, a in layout.items()}

    def newest(self) -> Checkpoint | None:
        if (stored := stored_description(self._folder)) is None:
            return None
        self.last_tried = _saved_steps(self._folder)[-1]
        place = self._place(self.last_tried)
        try:
            with _checkpointer() as checkpointer:
                content = checkpointer.restore(place)
            # A folder that an older release began may hold checkpoints of both versions.
            version = int(content.get("format_version", 1))
            self._plan, arrays = upgrade_checkpoint(stored, content["state"], version)
            self._layout = content.get("layout", {})
            return Checkpoint(place, self._plan, arrays, content["history"], self._layout)
        except ImportError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds
            raise _damaged(place, f"{error!r:.200}") from error

    def save(self, step: int, state: PyTree, history: Mapping[str, np.ndarray]) -> None:
        """If the write fails, warn: the fit is worth more than its checkpoint."""
        if hosts.is_first() and step not in _saved_steps(self._folder):
            try:
                self._write(step, state, history)
            except Exception as error:  # Orbax and TensorStore raise many kinds
                warn(
                    f"The checkpoint of step {step} could not be written to {self._folder} "
                    f"({' '.join(str(error).split()):.200}). The fit goes on without it."
                )
            saved = _saved_steps(self._folder)
            for spare in {step, *saved}.difference(saved[-_N_KEPT:]):  # old, or left unfinished
                shutil.rmtree(self._place(spare), ignore_errors=True)
        self.last_tried = step

    def _write(self, step: int, state: PyTree, history: Mapping[str, np.ndarray]) -> None:
        for saved in _saved_steps(self._folder):  # one of an earlier release may have no marker
            (self._place(saved) / _MARKER).touch()
        stamp = {"format_version": FORMAT_VERSION}
        with atomic_path(self._folder / _DESCRIPTION) as temporary:
            temporary.write_text(_as_json({**stamp, **self._description, "plan": self._plan}))
        arrays = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(state)}
        content = {**stamp, "state": arrays, "history": dict(history), "layout": self._layout}
        with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
            checkpointer.save(made := Path(scratch, "checkpoint"), content)
            shutil.rmtree(self._place(step), ignore_errors=True)  # what a kill has left
            for file in (f for f in made.rglob("*") if f.is_file() and f.name != _MARKER):
                copy = self._place(step) / file.relative_to(made)
                copy.parent.mkdir(parents=True, exist_ok=True)
                with atomic_path(copy) as temporary:
                    shutil.copyfile(file, temporary)
        (self._place(step) / _MARKER).touch()

    def _lock(self, stack: contextlib.ExitStack) -> bool:
        """The system frees the lock when its process ends, however that happens."""
        self._folder.mkdir(parents=True, exist_ok=True)
        # A soft lock would outlive a machine that is taken away, and keep out the resumed fit.
        lock = filelock.FileLock(self._folder / _LOCK, blocking=False, fallback_to_soft=False)
        try:
            stack.enter_context(lock)
        except filelock.Timeout:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warn(f"{self._folder} cannot be locked. Let no other fit use it at the same time.")
        return True

    def _refuse_another_fit(self) -> None:
        if (taken := self._folder / _DESCRIPTION).exists() and not _version(self._folder):
            raise InputError(f"{taken} is not a checkpoint's. Choose an empty folder.")
        # A parameter that the folder does not list came with a later release.
        stored = stored_description(self._folder) or {}
        if changed := [
            key for key, now in self._description.items() if stored.get(key, now) != now
        ]:
            raise InputError(
                f"{self._folder} holds a checkpoint of a fit with other {', '.join(changed)}. "
                "Resume with the same ones, or choose an empty folder."
            )

    def _place(self, step: int) -> Path:
        return self._folder.resolve() / f"step_{step}"


def uses(folder: PathLike, path: Path) -> bool:
    """Whether `path` is the folder, one that it lies in, or something that a fit writes there."""
    home, path = Path(folder).resolve(), path.resolve()
    if not path.is_relative_to(home) or path == home:
        return home.is_relative_to(path)
    first = path.relative_to(home).parts[0]
    return first in (_DESCRIPTION, _LOCK) or bool(re.fullmatch(r"step_\d+", first))


def stored_description(folder: PathLike) -> dict[str, Any] | None:
    """What the folder's fit was started with, or None if it has no checkpoint yet."""
    if not _saved_steps(_local(folder)):
        return None
    if (version := _version(Path(folder))) > FORMAT_VERSION:
        raise InputError(
            f"The checkpoint in {folder} has format version {version}, and this jlpae reads up "
            f"to version {FORMAT_VERSION}. Upgrade to a newer jlpae to resume it."
        )
    try:
        return json.loads((Path(folder) / _DESCRIPTION).read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"The checkpoint in {folder} is damaged: see {_DESCRIPTION}.") from error


def _version(folder: Path) -> int:
    """That of the folder's description, or 0 if it has none of ours."""
    path = folder / _DESCRIPTION
    found = path.is_file() and re.match(rb'\{"format_version": (\d+)', path.read_bytes())
    return int(found[1]) if found else 0


def _local(folder: PathLike) -> Path:
    # `Path` has already made gs:// into gs:/ by the time it comes from the command line.
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", os.fspath(folder)):
        raise InputError(
            f"checkpoint_dir must be a folder on this machine, not the address {folder}. Mount the "
            "bucket or drive (with gcsfuse, or google.colab.drive.mount), and name a folder in it."
        )
    return Path(folder)


def _name(path: tuple[Any, ...]) -> str:
    """A leaf's fields and keys, without its position in an optax chain.

    Only the members' step counts then share a name, and they are equal.
    """
    n_outer = next(
        (i for i, key in enumerate(path) if isinstance(key, jax.tree_util.DictKey)), len(path)
    )
    outer = [key for key in path[:n_outer] if not isinstance(key, jax.tree_util.SequenceKey)]
    return jax.tree_util.keystr((*outer, *path[n_outer:]), simple=True, separator="-")


def _damaged(place: Path, cause: str) -> InputError:
    return InputError(
        f"The checkpoint {place} is damaged or is of another model ({cause}). "
        "Remove it to resume from the one before."
    )


def _as_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, default=lambda number: number.item())


def _saved_steps(folder: Path) -> list[int]:
    """Up to version 2, a checkpoint got its name only once it was whole."""
    marks = folder.glob("step_*/_METADATA" if _version(folder) in (1, 2) else f"step_*/{_MARKER}")
    names = (re.fullmatch(r"step_(\d+)", mark.parent.name) for mark in marks)
    return sorted(int(name[1]) for name in names if name)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to load

    # The state is the same on all hosts, so each acts alone and waits for no other.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, f"jlpae_{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)

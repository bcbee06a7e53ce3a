"""Checkpoints on file systems that lack what a local disk has."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest

import jlpae
from jlpae._storage.checkpoints import Checkpoints, _saved_steps, stored_description

fcntl = pytest.importorskip("fcntl")
STORED = Path(__file__).parent / "stored"


def save(folder, *steps):
    with Checkpoints(folder, {"data": "rows"}) as checkpoints:
        checkpoints.begin({}, {})
        for step in steps:
            checkpoints.save(step, {"w": np.full(3, step)}, {"loss": np.ones(2)})


def newest(folder):
    with Checkpoints(folder, {"data": "rows"}) as checkpoints:
        return checkpoints.newest().state({"w": np.zeros(3)})["w"][0]


def steps_in(folder):
    return sorted(path.name for path in folder.glob("step_*"))


def test_a_flat_bucket_that_renames_no_folder_keeps_the_last_two(tmp_path, monkeypatch):
    def files_only(move):
        def moving(source, target, **options):
            if Path(source).is_dir() and Path(source).is_relative_to(tmp_path):
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))  # as gcsfuse answers
            return move(source, target, **options)

        return moving

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, files_only(getattr(os, name)))
    save(tmp_path, 1, 2, 3)
    assert (steps_in(tmp_path), newest(tmp_path)) == (["step_2", "step_3"], 3)


def test_a_fit_sees_what_another_wrote_just_before_it_took_the_folder(tmp_path):
    same, other = (Checkpoints(tmp_path, {"data": data}) for data in ("rows", "other rows"))
    save(tmp_path, 1)
    with pytest.raises(ValueError, match="a fit with other data"), other:
        pass
    with same:  # the refusal has freed the folder
        assert same.newest().arrays["w"][0] == 1
        with pytest.raises(ValueError, match="in use by another fit"):
            save(tmp_path, 2)


def test_a_kill_after_any_file_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    def copy_and_look(source, target):
        seen.append(_saved_steps(tmp_path))
        return copy(source, target)

    save(tmp_path, 1)
    seen, copy = [], shutil.copyfile
    monkeypatch.setattr(shutil, "copyfile", copy_and_look)
    save(tmp_path, 2)
    assert len(seen) > 2 and all(steps == [1] for steps in seen)
    assert newest(tmp_path) == 2


def test_a_checkpoint_without_its_last_file_does_not_count_and_is_written_anew(tmp_path):
    save(tmp_path, 1, 2)
    (tmp_path / "step_2/_METADATA").unlink()
    shutil.rmtree(tmp_path / "step_2/d")
    assert newest(tmp_path) == 1
    save(tmp_path, 2)
    assert newest(tmp_path) == 2


def test_a_failed_write_costs_no_checkpoint_of_an_orbax_that_left_no_marker(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shutil.copytree(STORED / "halfway_anchors_v2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "step_100/commit_success.txt").unlink()
    assert stored_description(tmp_path) == json.loads((tmp_path / "fit.json").read_text())
    monkeypatch.setattr("shutil.copyfile", full)
    with Checkpoints(tmp_path, {}) as checkpoints, pytest.warns(jlpae.FitWarning, match="space"):
        checkpoints.begin({}, {})
        checkpoints.save(150, {"w": np.ones(3)}, {"loss": np.ones(2)})
    assert stored_description(tmp_path) and steps_in(tmp_path) == ["step_100"]


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS])
def test_a_file_system_without_locks_gets_a_warning_and_its_checkpoints(
    tmp_path, monkeypatch, number
):
    def no_locks(*_):
        raise OSError(number, os.strerror(number))

    def save_elsewhere(self, place, content):  # TensorStore takes its locks out of Python's sight
        assert not place.is_relative_to(tmp_path)
        whole(self, place, content)

    whole = ocp.Checkpointer.save
    monkeypatch.setattr(ocp.Checkpointer, "save", save_elsewhere)
    monkeypatch.setattr(fcntl, "flock", no_locks)
    with pytest.warns(jlpae.FitWarning, match="cannot be locked"):
        save(tmp_path, 1)
        assert newest(tmp_path) == 1

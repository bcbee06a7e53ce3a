import copy
import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from small import ROWS, fitted, small

import jlpae
from jlpae._lpae import fit

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint")


def start(code, *arguments, devices=1):
    """Run code in a new process, in which the small models can be imported."""
    flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(jlpae.__file__).parents[1])])
    env = {**os.environ, "PYTHONPATH": paths, "XLA_FLAGS": flags}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)], env=env)


def assert_same_model(model, expected):
    np.testing.assert_array_equal(model.transform(ROWS), expected.transform(ROWS))
    np.testing.assert_equal(model.history_, expected.history_)
    assert model.constraints_ == expected.constraints_


def test_a_fit_traces_its_step_once():
    traces = []

    def graph(distances):
        traces.append(distances.shape)
        return jlpae.cknn_graph(distances)

    small(graph=graph, prior="normal", n_steps=120).fit(ROWS)
    assert traces == [(32, 32)] * 2  # the data's graph and the map's


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_is_passed_on_and_leaves_a_usable_model_that_resumes(tmp_path):
    model = small()
    with pytest.raises(KeyboardInterrupt, match="step 50"):
        model.fit(ROWS, callbacks=[ctrl_c], checkpoint_dir=tmp_path)
    assert model.stop_reason_ == model.unfinished_.stop_reason_ == "interrupted"
    assert model.evaluate(ROWS)["trustworthiness"] > 0.75
    seen = []
    # A fit with no seed of its own goes on with that of the checkpoint.
    model = small(random_state=None).fit(ROWS, callbacks=[seen.append], checkpoint_dir=tmp_path)
    assert [record["step"] for record in seen] == [100]
    assert_same_model(model, fitted())
    assert_same_model(small().fit(ROWS, callbacks=[pytest.fail], checkpoint_dir=tmp_path), fitted())


@pytest.mark.parametrize("warm_start", [True, False])
def test_a_cut_fit_leaves_a_finished_model_as_it_was(warm_start):
    model = copy.deepcopy(fitted()).set_params(warm_start=warm_start)
    with pytest.raises(KeyboardInterrupt, match="unfinished_"):
        model.fit(ROWS, callbacks=[ctrl_c])
    assert_same_model(model, fitted())
    assert model.stop_reason_ == "finished"
    assert model.unfinished_.history_["step"].tolist() == [50]
    assert model.unfinished_.evaluate(ROWS)["trustworthiness"] > 0.75
    assert not hasattr(copy.deepcopy(model), "unfinished_")
    assert not hasattr(model.fit(ROWS), "unfinished_")


def test_an_update_that_breaks_down_leaves_the_model_as_it_was(monkeypatch):
    model = copy.deepcopy(fitted()).set_params(warm_start=True)
    monkeypatch.setattr("jlpae._lpae.train.loop._not_finite", lambda *_: "the loss")
    with pytest.warns(jlpae.FitWarning, match="NaN"), pytest.raises(FloatingPointError):
        model.fit(ROWS)
    assert_same_model(model, fitted())
    assert "no step was done" in model.unfinished_.report(ROWS).html


TERMINATED = """
import signal, sys
from small import ROWS, small
stop = lambda _: signal.raise_signal(signal.SIGTERM)
try:
    small().fit(ROWS, callbacks=[stop], checkpoint_dir=sys.argv[1])
except BaseException:
    pass
"""


def test_sigterm_ends_the_process_once_the_checkpoint_is_saved(tmp_path):
    assert start(TERMINATED, tmp_path).wait(300) == -signal.SIGTERM
    assert (tmp_path / "step_50").is_dir()


def test_a_file_that_a_checkpoint_would_replace_is_refused(tmp_path):
    (tmp_path / "fit.json").write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="not a checkpoint's"):
        small().fit(ROWS, checkpoint_dir=tmp_path)
    assert (tmp_path / "fit.json").read_text() == '{"mine": 1}'


def test_a_checkpoint_of_another_fit_is_refused(tmp_path):
    small().fit(ROWS, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="other n_steps"):
        small(n_steps=200).fit(ROWS, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="other data"):
        small().fit(ROWS[::-1], checkpoint_dir=tmp_path)
    (tmp_path / "step_100" / "_METADATA").write_text("{")
    with pytest.raises(ValueError, match="step_100 is damaged"):
        small().fit(ROWS, checkpoint_dir=tmp_path)
    (tmp_path / "fit.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        small().fit(ROWS, checkpoint_dir=tmp_path)


def test_a_resumed_fit_keeps_its_choices_when_the_defaults_have_changed(tmp_path, monkeypatch):
    small().fit(ROWS, callbacks=[lambda _: True], checkpoint_dir=tmp_path)
    sizes_fn, plan_fn = fit.choose_architecture, fit.choose_plan
    monkeypatch.setattr(
        "jlpae._lpae.fit.choose_architecture", lambda *a: replace(sizes_fn(*a), decoder_hidden=(3,))
    )
    monkeypatch.setattr(
        "jlpae._lpae.fit.choose_plan", lambda *a: replace(plan_fn(*a), emphasis=1.0)
    )
    assert_same_model(small().fit(ROWS, checkpoint_dir=tmp_path), fitted())


def test_a_failed_checkpoint_warns_and_the_fit_goes_on(tmp_path, monkeypatch):
    def disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", disk_full)
    with pytest.warns(jlpae.FitWarning, match="could not be written.*No space left"):
        model = small({"checkpoint_every": 50}).fit(ROWS, checkpoint_dir=tmp_path)
    assert_same_model(model, fitted())


def test_ctrl_c_during_the_last_checkpoint_still_gives_the_model(tmp_path, monkeypatch):
    def interrupted(checkpoints, step, *content):
        if step:
            raise KeyboardInterrupt

    monkeypatch.setattr("jlpae._storage.checkpoints.Checkpoints.save", interrupted)
    model = small()
    with pytest.raises(KeyboardInterrupt):
        model.fit(ROWS, checkpoint_dir=tmp_path)
    assert_same_model(model, fitted())


def test_a_folder_that_is_in_use_is_refused(tmp_path):
    def second_fit(record):
        small(random_state=1).fit(ROWS, checkpoint_dir=tmp_path)

    with pytest.raises(ValueError, match="in use by another fit"):
        small().fit(ROWS, callbacks=[second_fit], checkpoint_dir=tmp_path)
    assert_same_model(small().fit(ROWS, checkpoint_dir=tmp_path), fitted())


@pytest.mark.parametrize("address", ["gs://bucket/run", Path("s3://bucket/run")])
def test_an_address_is_refused_as_a_checkpoint_folder(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="folder on this machine"):
        small().fit(ROWS, checkpoint_dir=address)
    assert list(tmp_path.iterdir()) == []


def test_training_and_inference_ask_for_the_same_precision():
    seen = set()

    class Watching(nn.Module):
        @nn.compact
        def __call__(self, x):
            seen.add(jax.config.jax_default_matmul_precision)
            return nn.Dense(2)(x)

    model = small(encoder=Watching(), n_steps=2).fit(ROWS)
    model.transform(ROWS[:3])
    model.functions().encode(ROWS)
    assert seen == {"highest"}


FORKED = """
import os, sys, jax
from small import ROWS, small
jax.devices()
if os.fork() == 0:
    try:
        small().fit(ROWS)
    except RuntimeError as error:
        os._exit(7 if "spawn" in str(error) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
def test_a_fit_in_a_forked_child_names_spawn():
    assert start(FORKED).wait(120) == 7


@pytest.mark.parametrize(("answer", "reason"), [(17, "finished"), (np.True_, "callback")])
def test_only_true_from_a_callback_stops_the_fit(answer, reason):
    assert small().fit(ROWS, callbacks=[lambda _: answer]).stop_reason_ == reason


KILLED_WHILE_SAVING = """
import os, signal, sys
from small import ROWS, small

def die_before_the_second_checkpoint_is_complete(event, arguments):
    if event == "os.rename" and "step_100" in str(arguments[1]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_before_the_second_checkpoint_is_complete)
small({"checkpoint_every": 50}).fit(ROWS, checkpoint_dir=sys.argv[1])
"""


@pytest.mark.slow
def test_a_fit_killed_during_a_checkpoint_resumes_to_the_same_model(tmp_path):
    assert start(KILLED_WHILE_SAVING, tmp_path).wait(300) == -signal.SIGKILL
    assert any(tmp_path.glob("step_100*")) and not any(tmp_path.glob("step_100/commit_success*"))
    seen = []
    assert_same_model(small().fit(ROWS, callbacks=[seen.append], checkpoint_dir=tmp_path), fitted())
    assert len(seen) == 1


class Fragile(nn.Module):
    """Fine at first. Training moves `level` down steadily, until its root is NaN."""

    @nn.compact
    def __call__(self, z):
        level = self.param("level", nn.initializers.constant(0.07), ())
        return nn.Dense(8)(z) + 1000 * level + 0 * jnp.sqrt(level - 0.03)


def test_a_non_finite_loss_stops_the_fit_at_the_last_good_state():
    model = small({"learning_rate": 6e-4}, init="random", decoder=Fragile(), n_steps=300)
    with pytest.warns(jlpae.FitWarning, match="reconstruction.*NaN or infinite after step 100"):
        model.set_params(reconstruction_bound=1e9).fit(ROWS)
    assert model.stop_reason_ == "non-finite"
    assert np.isfinite(model.inverse_transform(model.transform(ROWS))).all()


ONE_OF_TWO_HOSTS = """
import sys, jax
address, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
from small import ROWS, small
model = small(n_steps=20, batch_size=30, standardize=True)
only_here = [lambda record: None] if rank == 0 else []
model.fit(ROWS, checkpoint_dir=f"{folder}/checkpoints", callbacks=only_here)
model.save(f"{folder}/{rank}.jlpae")
"""


@pytest.mark.slow
def test_two_processes_give_the_fit_of_one(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = [start(ONE_OF_TWO_HOSTS, address, rank, tmp_path, devices=2) for rank in (0, 1)]
    try:
        expected = small(n_steps=20, batch_size=30, standardize=True).fit_transform(ROWS)
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.jlpae", "checkpoints"]
    model = jlpae.load(tmp_path / "0.jlpae")
    assert model.n_devices_ == 4
    np.testing.assert_allclose(model.transform(ROWS), expected, atol=2e-3)

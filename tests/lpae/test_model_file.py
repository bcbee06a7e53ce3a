import json
import zipfile

import numpy as np
import pytest
from small import ROWS, fitted, quietly, small

import jlpae
from jlpae._support import limits


@pytest.fixture
def path(tmp_path):
    fitted().save(tmp_path / "m.jlpae")
    return tmp_path / "m.jlpae"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    header = json.loads(entries["header.json"])
    change(header, entries)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {**entries, "header.json": json.dumps(header)}.items():
            archive.writestr(name, data)


def test_it_is_plain_arrays_and_does_not_grow_with_the_rows(path, tmp_path):
    with np.load(path, allow_pickle=False) as entries:
        assert {entries[name].dtype.kind for name in entries if name != "header.json"} == {*"fi"}
    quietly(small(), np.vstack([ROWS + i for i in range(10)])).save(tmp_path / "large.jlpae")
    assert abs((tmp_path / "large.jlpae").stat().st_size - path.stat().st_size) < 50


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, e: h.update(format_version=99), "version 99.*Upgrade"),
        (lambda h, e: h.update(format="other"), "not a jlpae model file"),
        (lambda h, e: h.pop("architecture"), "damaged: it lacks 'architecture'"),
        (lambda h, e: h.update(unit=-1), "its unit is -1"),
        (lambda h, e: h["architecture"].update(encoder_hidden=[17]), "has shape"),
        (lambda h, e: e.pop("mixture/stds.npy"), "mixture/stds is missing"),
        (lambda h, e: e.update({"mixture/stds.npy": e["mixture/stds.npy"][:-4]}), "its length"),
    ],
)
def test_a_changed_file_is_refused_with_the_cause(path, change, message):
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        jlpae.load(path)


def test_truncated_corrupt_and_foreign_files_are_refused(path):
    whole = path.read_bytes()
    weights = whole.index(fitted()._fitted.mixture.means.tobytes())
    flipped = whole[:weights] + bytes([whole[weights] ^ 1]) + whole[weights + 1 :]
    for data in [b"", b"a,b\n1,2\n", flipped, *(whole[:n] for n in range(2, len(whole), 997))]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"damaged|not a jlpae model file"):
            jlpae.load(path)


def test_a_file_that_unpacks_too_large_is_refused(path, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FILE", limits.MODEL_FILE._replace(most=2**20))
    rewrite(path, lambda header, entries: entries.update({"big.npy": bytes(2**21)}))
    with pytest.raises(ValueError, match="over the limit of 1,048,576 bytes"):
        jlpae.load(path)


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def disk_full(*arguments, **options):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", disk_full)
    with pytest.raises(OSError, match="No space"):
        fitted().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_parameters_set_after_the_fit_do_not_change_the_fitted_model(path):
    model = jlpae.load(path).set_params(metric="cosine", n_components=5, n_neighbors=1)
    np.testing.assert_equal(*(m.interpolate(ROWS, 0, 1) for m in (model, fitted())))
    assert model.evaluate(ROWS) == fitted().evaluate(ROWS)
    model.save(path)
    assert jlpae.load(path).get_params() == fitted().get_params()


def test_what_a_file_lacks_takes_its_default(path):
    def older(header, entries):
        del header["parameters"]["n_devices"], header["parameters"]["settings"]["kernel_length"]
        del header["architecture"]["initial_std"]

    rewrite(path, older)
    np.testing.assert_array_equal(jlpae.load(path).transform(ROWS), fitted().transform(ROWS))


def test_a_flax_that_does_not_suit_jax_is_not_blamed_on_the_file(path, monkeypatch):
    def broken(*arguments, **options):
        raise AttributeError("module 'jax.core' has no attribute 'get_opaque_trace_state'")

    monkeypatch.setattr("flax.core.tracers.current_trace", broken)
    with pytest.raises(ImportError, match=r"jax \S+ and flax .*pip install"):
        jlpae.load(path)

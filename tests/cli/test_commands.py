import copy
import io
import json
import re
import signal
from pathlib import Path

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

import jlpae
from jlpae._cli.flags import SECTIONS
from jlpae._cli.inputs import Record, load
from jlpae._data.rows import OnDisk
from jlpae._files.table import columns
from jlpae._report import verdicts

FEATURES = list("abcd")


def record_of(path):
    return load(path).record


@pytest.fixture(scope="module")
def model(fitted):
    return jlpae.load(fitted / "m.jlpae")


@pytest.fixture(scope="module")
def new(sheet):
    return sheet(300, 1)


def table(outcome):
    return pd.read_csv(io.StringIO(outcome.out), dtype={"id": str})


def test_fit_passes_its_flags_on_and_writes_every_row(fitted, model, sheet):
    assert (model.n_steps, model.random_state, model.n_neighbors) == (150, 3, 7)
    assert list(model.feature_names_in_) == FEATURES
    written, train = pd.read_csv(fitted / "e.csv", dtype={"id": str}), sheet(300, 0)
    assert list(written) == ["id", "side", "z1", "z2"]
    assert written["id"].tolist() == train["id"].tolist()
    assert set(written["side"]) == {"right", "'=left"}
    np.testing.assert_allclose(written[["z1", "z2"]], model.transform(train[FEATURES]), atol=1e-5)
    with Image.open(fitted / "p.png") as picture:
        assert np.asarray(picture).std() > 0
    assert list((fitted / "progress").iterdir())


def test_fit_judges_on_rows_that_it_kept_out_of_training(fitted, model, sheet):
    x = sheet(300, 0)[FEATURES]
    held_out = x.iloc[record_of(fitted / "m.jlpae").held_out(300)]
    training = x.drop(held_out.index)
    np.testing.assert_allclose(model.mean_, training.mean(), atol=1e-6)
    ours, theirs = (
        trustworthiness(held_out, each.transform(held_out), n_neighbors=9)
        for each in (model, PCA(2).fit(training))
    )
    log, page = (fitted / "fit.log").read_text(), (fitted / "r.html").read_text("utf-8")
    assert "4 columns: a, b, c, d.\nCarried along, and not used: id, side." in log
    assert re.search(rf"all 60 held-out rows.*trustworthiness +{ours:.3f}", log, re.DOTALL)
    verdict = "was met" if model.constraints_["reconstruction"].met else "was not met"
    assert verdict in log.splitlines()[-1]
    assert verdict in page
    assert re.search(
        rf"<th>trustworthiness</th><td[^>]*>{ours:.3f}</td><td[^>]*>{theirs:.3f}", page
    )


def test_evaluate_names_each_classs_top_features(here, command, model, new):
    lines = command("evaluate m.jlpae new.csv --label side").out
    top = model.contrast(new[FEATURES], new["side"] == "right")
    assert f"  right: {top.index[0]} {top['auc'].iloc[0]:.2f}" in lines
    assert f"commonest class gets {new['side'].value_counts(normalize=True).max():.1%}" in lines


def test_a_report_holds_feature_values_only_if_asked(here, command, fitted):
    assert '"features": null' in (fitted / "r.html").read_text("utf-8")
    assert "holds the rows' feature" in command("report m.jlpae new.csv -o r.html --features").err
    assert '"features": {"names": ["a", "b", "c", "d"]' in Path("r.html").read_text("utf-8")
    assert "needs --report" in command("fit new.csv -o n.jlpae --features", 2).err


def test_a_report_does_not_take_other_rows_for_the_held_out_ones(here, command):
    command("report m.jlpae new.csv -o r.html")
    assert "Measured on the 300 rows given" in Path("r.html").read_text("utf-8")


def test_transform_matches_columns_by_name_and_decode_goes_back(here, command, model, new):
    new.iloc[:, ::-1].assign(extra=1.5).to_csv("other.csv", sep=";", decimal=",", index=False)
    command("transform m.jlpae other.csv -o z.parquet")
    z = model.transform(new[FEATURES])
    np.testing.assert_allclose(pd.read_parquet("z.parquet")[["z1", "z2"]], z, atol=1e-5)
    pd.DataFrame(z, columns=["u", "v"]).to_csv("z.csv", index=False)
    for latents in ["z.parquet", "z.csv"]:
        decoded = table(command(f"decode m.jlpae {latents} -o -"))
        np.testing.assert_allclose(decoded[FEATURES], model.inverse_transform(z), atol=1e-4)


def test_a_gap_is_filled_from_the_training_rows(here, command, model, new):
    Path("gap.csv").write_text("a,b,c,d\n0.5,,0.25,10\n")
    row = pd.DataFrame([[0.5, model.mean_[1], 0.25, 10]], columns=FEATURES)
    found = table(command("transform m.jlpae gap.csv --missing mean -o -"))
    np.testing.assert_allclose(found, model.transform(row), atol=1e-5)


def test_evaluate_prints_the_estimators_figures(here, command, model, new):
    found = json.loads(command("evaluate m.jlpae new.csv --json").out)
    assert found == pytest.approx(model.evaluate(new[FEATURES], new["side"]), abs=1e-5)


def test_score_flags_the_chosen_share_and_raises_an_alert(here, command, model, new):
    line = "score m.jlpae new.csv -o - --calibrate new.csv --false-alarm-rate 0.1 --alert-above 0.2"
    scored = table(command(line))
    np.testing.assert_allclose(scored["score"], model.score_samples(new[FEATURES]), rtol=1e-4)
    assert set(scored.index[scored["novel"]]) == set(scored.nsmallest(30, "score").index)
    assert table(command("score m.jlpae train.csv -o -"))["novel"].mean() < 0.2
    new.assign(c=new["c"] + 5).to_csv("drifted.csv", index=False)
    assert table(command("score m.jlpae drifted.csv -o - --alert-above 0.2", 1))["novel"].all()


def test_a_model_from_python_has_its_threshold_too(here, command, model, new):
    own = clone(model).set_params(reconstruction_bound=1.0).fit(new[FEATURES][:240])
    own.save("plain.jlpae")
    scored = table(command("score plain.jlpae train.csv -o -"))
    assert scored["novel"].any()
    assert scored["novel"].equals(scored["score"] < own.novelty_threshold())


def test_training_rows_cannot_calibrate_a_threshold(here, command):
    line = "score m.jlpae new.csv -o -"
    assert command(f"{line} --calibrate train.csv").out == command(line).out


def test_saving_again_from_python_keeps_the_thresholds_until_a_new_fit(here, new):
    model, before = jlpae.load("m.jlpae"), record_of(here / "m.jlpae")
    model.save("again.jlpae")
    assert before.thresholds and record_of(here / "again.jlpae") == before
    model.set_params(reconstruction_bound=1.0).fit(new[FEATURES][:240]).save("again.jlpae")
    assert not record_of(here / "again.jlpae").thresholds


@pytest.mark.parametrize("flag", ["--columns 5,4,3,2", "--exclude 1"])
def test_a_choice_among_unnamed_columns_applies_again(here, command, new, flag):
    np.save("rows.npy", np.c_[np.arange(240), new[FEATURES][:240]])
    command(f"fit rows.npy -o n.jlpae {flag} --embedding e.npy --steps 150 --neighbors 7")
    assert f"Using {flag}, as in the fit" in command("transform n.jlpae rows.npy -o z.npy").err
    np.testing.assert_array_equal(np.load("z.npy"), np.load("e.npy"))


def test_the_fits_array_and_its_unnamed_label_are_remembered(here, command, new):
    rows = np.c_[new[FEATURES], new["a"] > 0][:240]
    np.savez("rows.npz", X=rows[::-1], mine=rows)
    flags = "--key mine --label 5 --steps 150 --neighbors 7"
    command(f"fit rows.npz -o n.jlpae {flags} --embedding e.npy")
    np.save("plain.npy", rows[:, :4])
    for name in ("rows.npz", "plain.npy"):
        command(f"transform n.jlpae {name} -o z.npy")
        np.testing.assert_array_equal(np.load("z.npy"), np.load("e.npy"))


def test_an_update_heeds_a_flag_that_is_typed_with_its_default(here, command, model, monkeypatch):
    seen = []

    def fit(self, *_, **__):
        seen.append((self.n_components, self.random_state))
        raise KeyboardInterrupt

    monkeypatch.setattr(jlpae.LPAE, "fit", fit)
    monkeypatch.setattr(jlpae, "load", lambda _: copy.deepcopy(model).set_params(n_components=3))
    for flags in ("", "--dim 2 --seed 0"):
        command(f"fit train.csv -o n.jlpae --warm-start m.jlpae {flags}", 130)
    assert seen == [(3, 3), (2, 0)]


def test_a_model_remembers_compensation_and_arcsinh(here, command, new):
    true = 50 * np.sinh(new[FEATURES][:240].to_numpy() - [0, 0, 0, 10])
    with Path("raw.fcs").open("wb") as file:
        seen = np.c_[true[:, 0], true[:, 1] + 0.4 * true[:, 0], true[:, 2:]]
        flowio.create_fcs(file, seen.ravel().tolist(), FEATURES, None, {"spill": "2,a,b,1,.4,0,1"})
    said = command("fit raw.fcs -o n.jlpae --arcsinh 50 --steps 150 --neighbors 7").err
    assert "compensation for spillover and arcsinh(x / 50)" in said
    model = jlpae.load("n.jlpae")
    z = model.transform(pd.DataFrame(np.arcsinh(true / 50), columns=FEATURES))
    command("transform n.jlpae raw.fcs -o z.npy")
    np.testing.assert_allclose(np.load("z.npy"), z, atol=1e-3)
    decoded = table(command("decode n.jlpae z.npy -o -"))
    np.testing.assert_allclose(decoded, 50 * np.sinh(model.inverse_transform(z)), atol=0.1)
    pd.DataFrame(true, columns=FEATURES).to_csv("done.csv", index=False)
    assert "--no-compensate" in command("transform n.jlpae done.csv -o -", 2).err
    found = table(command("transform n.jlpae done.csv --no-compensate -o -"))
    np.testing.assert_allclose(found, z, atol=1e-3)
    assert "leaves out compensation" in command("export n.jlpae -o n.jax").err


def test_every_file_of_many_reports_its_skipped_rows(here, command, new):
    for i in range(12):
        Path(f"part{i}.csv").write_text("Survey\n" + new[:25].to_csv(index=False))
    names = " ".join(f"part{i}.csv" for i in range(12))
    assert command(f"transform m.jlpae {names} -o z.csv").err.count("skipped as a title") == 12


def test_help_puts_the_commonest_flags_first(command):
    sections = re.split(r"(?m)^(\w[\w ]*):$", command("fit --help").out)
    assert sections[1::2] == ["Arguments", *SECTIONS]
    first = re.findall(r"(?m)^  (?:-\w, )?--([\w-]+)", sections[4])
    assert first == ["output", "plot", "embedding", "report", "dim", "seed", "features", "help"]


def test_the_held_out_rows_of_a_stored_model_never_change():
    assert Record(seed=0, n_held_out=3).held_out(10).tolist() == [2, 4, 8]


def test_an_sne_constraint_is_reported_in_nats():
    constraints = {"topology": (0.02, 0.03, True)}
    lpae = jlpae.LPAE(graph="sne")
    vars(lpae).update(stop_reason_="finished", constraints_=constraints)
    [(_, sentence)] = verdicts.of_fit(lpae)
    assert "differ by 0.02 nats, and the bound is 0.03 nats" in sentence


def test_interpolate_finds_its_ends_by_number_or_by_value(here, command, model, new):
    path = table(
        command("interpolate m.jlpae new.csv --start 1 --end id=0007 -n 5 --straight -o -")
    )
    ends = model.transform(new[FEATURES].iloc[[0, 7]])
    np.testing.assert_allclose(path[["z1", "z2"]], np.linspace(*ends, 5), atol=1e-5)
    np.testing.assert_allclose(path[FEATURES][::4], model.inverse_transform(ends), atol=1e-4)


def test_rows_on_disk_are_not_loaded_whole(here, command, model, new, monkeypatch):
    monkeypatch.setattr(columns, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(OnDisk, "__array__", lambda *_, **__: pytest.fail("Loaded."), False)
    np.save("x.npy", np.vstack([np.full(4, np.nan), new[FEATURES]]))
    found = table(command("transform m.jlpae x.npy --missing drop -o -"))
    np.testing.assert_allclose(found, model.transform(new[FEATURES]), atol=1e-5)


def test_an_early_interruption_says_that_there_is_no_model(here, command, monkeypatch):
    monkeypatch.setattr(jlpae.LPAE, "fit", lambda *_, **__: signal.default_int_handler(0, None))
    assert "Nothing was written" in command("fit new.csv -o n.jlpae", 130).err
    assert not Path("n.jlpae").exists()


def test_built_in_images_and_a_prior(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    outcome = command("fit digits -o m.jlpae --prior normal --steps 5 --plot m.png")
    assert "The topology constraint was" in outcome.err
    command("sample m.jlpae -n 6 --seed 2 -o s.npy")
    np.testing.assert_array_equal(np.load("s.npy"), jlpae.load("m.jlpae").sample(6, random_state=2))
    assert np.load("s.npy").shape == (6, 8, 8, 1)
    command("sample m.jlpae -n 6 -o s.png")
    with Image.open("s.png") as picture:
        assert picture.width > 2 * picture.height


def test_lllvm_on_cells_remembers_its_matrix(tmp_path, monkeypatch, command, sheet):
    monkeypatch.chdir(tmp_path)
    x = sheet(60, 0)[FEATURES].to_numpy() * [100, 1, 1, 1]
    anndata.AnnData(np.ones((60, 9)), obsm={"X_pca": x}).write_h5ad("c.h5ad")
    outcome = command("fit c.h5ad --key X_pca --method lllvm --steps 3 -o m.jlpae --plot m.svg")
    assert re.search("Column 1 holds 100% of the variance.*--standardize", outcome.err)
    command("transform m.jlpae c.h5ad -o z.h5ad")
    embedding = jlpae.load("m.jlpae").embedding_
    np.testing.assert_allclose(anndata.read_h5ad("z.h5ad").obsm["X_jlpae"], embedding)
    assert "holds all training rows" in outcome.err
    command("score m.jlpae z.h5ad -o s.h5ad")
    assert anndata.read_h5ad("s.h5ad").obs["jlpae_novel"].sum() == 3
    assert "needs an auto-encoder" in command("export m.jlpae -o m.onnx", 2).err

import numpy as np
import pandas as pd
import pytest

import jlpae

FIT = "--steps 100 --encoder network"


@pytest.fixture
def table(sheet, tmp_path, monkeypatch):
    """Three runs, of which the last two are shifted, and a code with gaps."""
    monkeypatch.chdir(tmp_path)
    table = sheet(300, 0).assign(run=np.arange(300) // 100)
    table["code"] = pd.array(np.where(table.b > 0, 7, None), "Int64")
    table[list("abcd")] += np.outer(table.run, [3, 0, 0, 5])
    table[:200].to_csv("old.csv", index=False)
    table[200:].to_csv("new.csv", index=False)
    return table


def test_batches_are_remembered_and_a_new_one_is_adapted_to(command, table):
    said = command(f"fit old.csv -o m.jlpae --batch run --exclude code {FIT} --report r.html").err
    assert "The encoder is a network" in said
    model = jlpae.load("m.jlpae")
    assert (model.batches_, list(model.feature_names_in_)) == (["0", "1"], list("abcd"))
    assert "transform --adapt" in command("transform m.jlpae new.csv -o z.csv", 2).err
    command("score m.jlpae old.csv -o scores.csv")
    command("transform m.jlpae new.csv --adapt --reference old.csv --label side -o z.csv")
    found, new = pd.read_csv("z.csv"), table[200:][[*"abcd", "run"]]
    np.testing.assert_allclose(found[["z1", "z2"]], model.adapt(new).transform(new), atol=1e-4)
    assert (found.predicted_side == found.side).mean() > 0.7
    # With no such column, the rows are one batch.
    new.drop(columns="run").to_csv("bare.csv", index=False)
    assert "--batch" in command("transform m.jlpae bare.csv -o bare_z.csv", 2).err
    command("transform m.jlpae bare.csv --adapt -o bare_z.csv")
    np.testing.assert_allclose(pd.read_csv("bare_z.csv"), found[["z1", "z2"]], atol=1e-4)


def test_categories_are_mapped_and_decoded_in_the_files_order(command, table):
    command(f"fit old.csv -o m.jlpae --categories side,code --batch run {FIT} --embedding z.csv")
    model = jlpae.load("m.jlpae")
    assert model.categories_ == {"side": ["=left", "right"], "code": ["7", None]}
    columns = ["side", *"abcd", "code"]
    z = model.transform(table[:200][[*columns, "run"]])
    command("transform m.jlpae old.csv -o again.csv")
    for name in ("z.csv", "again.csv"):
        np.testing.assert_allclose(pd.read_csv(name)[["z1", "z2"]], z, atol=1e-4)
    command("decode m.jlpae z.csv -o rows.parquet")
    decoded = pd.read_parquet("rows.parquet")
    assert list(decoded)[-6:] == columns
    assert (decoded.side == table.side[:200]).mean() > 0.9
    assert "categories need .csv" in command("decode m.jlpae z.csv -o rows.npy", 2).err
    assert "side=right 1.00" in command("evaluate m.jlpae old.csv --label side").out
    command("interpolate m.jlpae old.csv --start 1 --end 2 -o path.csv")


def test_a_file_of_categories_alone(command, table):
    command(f"fit old.csv -o m.jlpae --categories side,code,run --exclude a:d {FIT}")
    assert "did not see, such as '2'" in command("transform m.jlpae new.csv -o z.csv").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--batch nope", "--batch nope must name a carried column"),
        ("--batch code", "has a gap for its batch"),
        ("--categories nope", "no column 'nope'"),
        ("--batch run --method lllvm", "do not apply"),
    ],
)
def test_mistakes(command, table, flags, message):
    assert message in command(f"fit old.csv -o m.jlpae --exclude code {flags}", 2).err


def test_a_report_holds_the_rows_categories_only_with_their_features(command, table, monkeypatch):
    command(f"fit old.csv -o m.jlpae --categories side,code --batch run {FIT}")
    report, shown = jlpae.LPAE.report, []

    def noting(model, X, columns, *more, **options):
        shown.append(set(columns) & {"side", "code"})
        return report(model, X, columns, *more, **options)

    monkeypatch.setattr(jlpae.LPAE, "report", noting)
    for flags in ("", "--label side", "--features"):
        command(f"report m.jlpae old.csv -o r.html {flags}")
    assert shown == [set(), {"side"}, {"side", "code"}]

"""Random tables in random dialects come back whole or are refused, and are never changed."""

import csv
import io
import random

import pandas as pd
import pytest

from jlpae._files.formats import write
from jlpae._files.reading import read
from jlpae._files.table import Request, map_result
from jlpae._support.errors import InputError

PIECES = ["ab", "Zoë", " ", ",", ";", "\t", "|", '"', "\n", "\r\n", "5", "°", "NA", "x y", "#", "'"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]


def random_table(rng):
    """The file's bytes, its features, and its carried columns as text."""
    n, width = rng.choice([12, 30, 230]), rng.randint(2, 6)
    separator, mark = rng.choice([",.", ";,", ";.", "\t.", "\t,", "|."])
    values = [[round(rng.gauss(0, 30), 2) for _ in range(width)] for _ in range(n)]
    kinds = {
        "note": lambda: "w" + "".join(rng.choices(PIECES, k=rng.randint(0, 3))),
        "tweet": lambda: str(rng.randrange(10**18, 10**19)),
        "code": lambda: f"{rng.randrange(2000):05}",
        "sample_id": lambda: rng.choice(["1.50", "1E2", "+49", "7", "007"]),
    }
    names = rng.sample(sorted(kinds), rng.randint(1, 3))
    carried = {name: [kinds[name]() for _ in range(n)] for name in names}
    header = rng.choice(
        [[f"f{j}" for j in range(width)], [str(1990 + 7 * j) for j in range(width)]]
    )
    rows = [
        [*(carried[name][i] for name in names), *(str(v).replace(".", mark) for v in values[i])]
        for i in range(n)
    ]
    for label in rng.choice([[], [], ["Total"], ["Mean", "SD"]]):
        rows.append([label, *[""] * (len(names) - 1), *["1"] * width])
    if rng.random() < 0.3:
        rows.insert(rng.randrange(n), [])
    text = io.StringIO(newline="")
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([[*names, *header], *rows])
    return text.getvalue().encode(rng.choice(ENCODINGS)), values, carried


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_a_random_table_comes_back_whole_or_is_refused(tmp_path, first_seed):
    n_refused = 0
    for seed in range(first_seed, first_seed + 50):
        content, values, carried = random_table(random.Random(seed))
        (tmp_path / "in.csv").write_bytes(content)
        try:
            table = read([tmp_path / "in.csv"], Request())
        except InputError:
            n_refused += 1
            continue
        assert table.values.tolist() == values, seed
        write(tmp_path / "out.csv", map_result(table.values[:, :2], table.carried))
        out = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
        assert out.drop(columns=["z1", "z2"]).to_dict("list") == carried, seed
    assert n_refused <= 2  # or refusing everything would pass


def test_small_utf8_tables_with_a_few_signs_come_back_unchanged(tmp_path):
    signs = "Δβµ°±×–—’“éñüßøÅÃÂŁżЖ中€™√≤½²\u00a0😀"
    for seed in range(150):
        rng = random.Random(seed)
        n, minus = rng.randint(5, 20), rng.choice("--−")
        values = [[round(rng.gauss(2, 3), 2) for _ in range(3)] for _ in range(n)]
        texts = ["alpha", "beta", "gamma", *(f"s{i}x" for i in range(n))]
        for i in rng.sample(range(len(texts)), rng.randint(1, 3)):
            texts[i] = texts[i][0] + rng.choice(signs) + texts[i][1:] + "x"
        names, samples = [" ".join(name.split()) for name in texts[:3]], texts[3:]
        rows = [
            [s, *(str(v).replace("-", minus) for v in r)]
            for s, r in zip(samples, values, strict=True)
        ]
        text = "\n".join(map(",".join, [["sample", *texts[:3]], *rows]))
        (tmp_path / "t.csv").write_bytes(text.encode())
        table = read([tmp_path / "t.csv"], Request())
        found = list(table.names), table.values.tolist(), table.carried["sample"].tolist()
        assert found == (names, values, samples), seed

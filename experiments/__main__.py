"""Run experiments, and print their tables.

Each finished trial is kept in NAME.json in the output folder and is not run again, so an
interrupted run resumes. Pass --fresh to measure everything anew.
"""

import argparse
import importlib
import json
import tempfile
from pathlib import Path
from types import ModuleType

import pandas as pd

_FAMILIES = {
    "autoencoder": "peers ablation rolls priors cifar novelty speed scale",
    "lllvm": "roll choice_of_k learning calibration usps stations speed",
}
NAMES = [f"{family}.{name}" for family, names in _FAMILIES.items() for name in names.split()]
RESULTS = Path(__file__).parent / "results"


def run(experiment: ModuleType, path: Path, *, quick: bool, fresh: bool) -> pd.DataFrame:
    """An experiment has lists of settings, TRIALS and QUICK, and a function `trial` of each."""
    stored = json.loads(path.read_text()) if path.exists() else []
    trials = experiment.QUICK if quick else experiment.TRIALS
    # A new run replaces what it measures, and keeps results for, say, another version of JAX.
    records = [record for record in stored if not (fresh and record["settings"] in trials)]
    for settings in trials:
        if all(record["settings"] != settings for record in records):
            records.append({"settings": settings, "results": experiment.trial(**settings)})
            unfinished = path.with_suffix(".tmp")
            unfinished.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
            unfinished.replace(path)
    return pd.DataFrame([record["settings"] | record["results"] for record in records])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="+", choices=NAMES)
    parser.add_argument("--quick", action="store_true", help="a small run, to check the code")
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    parser.add_argument("--output", type=Path, help="default: experiments/results")
    parser.add_argument("--figures", type=Path, help="a folder to draw the figures into")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.output or (Path(scratch) if options.quick else RESULTS)
        for name in options.names:
            experiment = importlib.import_module(f"experiments.{name}")
            path = folder / f"{name.replace('.', '/')}{'_quick' if options.quick else ''}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            results = run(experiment, path, quick=options.quick, fresh=options.fresh)
            print(f"{experiment.__doc__}\n{experiment.table(results).round(4).to_string()}\n")
            if options.figures and hasattr(experiment, "figure"):
                options.figures.mkdir(parents=True, exist_ok=True)
                experiment.figure(results).savefig(
                    options.figures / f"{name.replace('.', '-')}.png", dpi=90
                )


if __name__ == "__main__":
    main()

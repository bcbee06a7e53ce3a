"""Run LL-LVM experiments, and print their tables.

Each finished trial is kept in NAME.json in the output folder and is not run again, so an
interrupted run resumes. Pass --fresh to measure everything anew.
"""

import argparse
import json
import tempfile
from pathlib import Path
from types import ModuleType

import pandas as pd

from experiments.lllvm import calibration, choice_of_k, learning, roll, speed, stations, usps

EXPERIMENTS = {
    module.__name__.rpartition(".")[2]: module
    for module in (roll, choice_of_k, learning, calibration, usps, stations, speed)
}
RESULTS = Path(__file__).parents[1] / "results" / "lllvm"


def run(experiment: ModuleType, path: Path, *, quick: bool, fresh: bool) -> pd.DataFrame:
    """An experiment has lists of settings, TRIALS and QUICK, and a function `trial` of each."""
    stored = json.loads(path.read_text()) if path.exists() and not fresh else []
    trials = experiment.QUICK if quick else experiment.TRIALS
    records = [record for record in stored if record["settings"] in trials]
    for settings in trials:
        if all(record["settings"] != settings for record in records):
            records.append({"settings": settings, "results": experiment.trial(**settings)})
            unfinished = path.with_suffix(".tmp")
            unfinished.write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n")
            unfinished.replace(path)
    return pd.DataFrame([record["settings"] | record["results"] for record in records])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m experiments.lllvm", description=__doc__)
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--quick", action="store_true", help="a small run, to check the code")
    parser.add_argument("--fresh", action="store_true", help="ignore stored results")
    parser.add_argument("--output", type=Path, help="default: experiments/results/lllvm")
    parser.add_argument("--figures", type=Path, help="a folder to draw the figures into")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.output or (Path(scratch) if options.quick else RESULTS)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.names:
            experiment = EXPERIMENTS[name]
            path = folder / f"{name}{'_quick' if options.quick else ''}.json"
            results = run(experiment, path, quick=options.quick, fresh=options.fresh)
            print(f"{experiment.__doc__}\n{experiment.table(results).round(3).to_string()}\n")
            if options.figures and hasattr(experiment, "figure"):
                options.figures.mkdir(parents=True, exist_ok=True)
                experiment.figure(results).savefig(options.figures / f"lllvm-{name}.png", dpi=90)


if __name__ == "__main__":
    main()
